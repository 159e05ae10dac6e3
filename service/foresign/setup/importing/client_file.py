"""Finding the servers in an MCP client's file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from foresign.errors import FileError
from foresign.hooks.server_lists import AS_ARRAY, LIST_KEYS, ServerList, parse_settings, section, server_lists
from foresign.setup.importing.clients import Client, Expansion, expansion_of, in_common_spelling
from foresign.support.files import parse_toml, read_text

CLIENT_BY_KEY = {
    "servers": Client.VS_CODE,
    "mcp.servers": Client.VS_CODE,
    "mcp_servers": Client.CODEX,
    "context_servers": Client.ZED,
    "extensions": Client.GOOSE,
    "mcp": Client.OPENCODE,
    AS_ARRAY: Client.CONTINUE,
}
PROJECT_SETTINGS_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".roo", ".devcontainer")


@dataclass(frozen=True)
class Entry:
    name: str
    settings: Any = field(repr=False)
    expansion: Expansion
    workspace: Path | None
    """The project that the client would start it in."""
    only_in_workspace: bool = False
    switched_off: bool = False
    superseded: bool = False


@dataclass(frozen=True)
class ClientFile:
    path: Path
    entries: list[Entry]
    client: Client
    has_tool_filter: bool


def read_client_file(path: Path) -> ClientFile:
    document = _parse(read_text(path), path)
    try:
        lists = server_lists(document)
    except ValueError as error:
        raise FileError(path, str(error)) from None
    client = _client_of(path, [listed for listed in lists if listed.project is None])
    entries = [entry for listed in lists for entry in _entries(listed, document, client, _workspace_of(path))]
    if not entries:
        raise FileError(
            path, "lists no MCP servers", advice=f"they are looked for under {', '.join(LIST_KEYS)} and mcp"
        )
    return ClientFile(path, entries, client, False in section(document, "tools").values())


def _client_of(path: Path, lists: list[ServerList]) -> Client:
    for listed in lists:
        if listed.keys and listed.keys[-1] in CLIENT_BY_KEY:
            return CLIENT_BY_KEY[listed.keys[-1]]
    if "desktop" in path.stem.lower():
        return Client.CLAUDE_DESKTOP
    servers = (server for listed in lists for _, server in listed.servers if isinstance(server, dict))
    if any("httpUrl" in server for server in servers) or "gemini" in f"{path.absolute().parent.name}/{path.name}":
        return Client.GEMINI
    return Client.CLAUDE_CODE


def _parse(text: str, path: Path) -> Any:
    if path.suffix.lower() == ".toml":
        return parse_toml(text, path)
    if path.suffix.lower() in (".yaml", ".yml"):
        try:
            return _with_text_keys(yaml.safe_load(text))
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            raise FileError(path, "is not valid YAML", line=mark and mark.line + 1) from None
    try:
        return parse_settings(text, ".json", keep_repeats=True)
    except RecursionError:
        raise FileError(path, "is nested too deeply") from None
    except ValueError as error:
        place = re.match(r"<string>:(\d+) .* at column (\d+)", str(error), re.DOTALL)
        problem = f"is not valid JSON at column {place[2]}" if place else "is not valid JSON"
        advice = "look for a missing comma, bracket or straight quote; comments and trailing commas are fine"
        raise FileError(path, problem, line=int(place[1]) if place else None, advice=advice) from None


def _with_text_keys(value: Any) -> Any:
    return {str(key): _with_text_keys(member) for key, member in value.items()} if isinstance(value, dict) else value


def _entries(listed: ServerList, document: Any, client: Client, workspace: Path | None) -> Iterator[Entry]:
    allowed, excluded = None, None
    if listed.project is not None:
        client, workspace = Client.CLAUDE_CODE, Path(listed.project)
        excluded = section(document["projects"], listed.project).get("disabledMcpServers")
    elif client is not Client.OPENCODE:
        allowed, excluded = map(section(document, "mcp").get, ("allowed", "excluded"))  # Gemini's
    last = {name: position for position, (name, _) in enumerate(listed.servers)}
    for position, (name, settings) in enumerate(listed.servers):
        yield Entry(
            name,
            in_common_spelling(settings, client),
            expansion_of(client),
            workspace,
            only_in_workspace=listed.project is not None,
            switched_off=(isinstance(excluded, list | str) and name in excluded) or name not in (allowed or [name]),
            superseded=position != last[name],
        )


def _workspace_of(path: Path) -> Path | None:
    folder = Path(os.path.abspath(path)).parent
    if folder.name in PROJECT_SETTINGS_FOLDERS and folder.parent != Path.home():
        return folder.parent
    is_opencode_project = path.stem == "opencode" and folder.name != "opencode"
    return folder if path.name == ".mcp.json" or path.suffix == ".code-workspace" or is_opencode_project else None
