"""Finding the servers in an MCP client's file."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import json5
import yaml

from foresign.errors import FileError
from foresign.setup.importing.clients import Client, Dialect, dialect_of, in_common_spelling
from foresign.support.files import parse_toml, read_text

SERVER_LISTS = {
    "mcpServers": None,
    "amp.mcpServers": None,
    "servers": Client.VS_CODE,
    "mcp.servers": Client.VS_CODE,
    "mcp_servers": Client.CODEX,
    "context_servers": Client.ZED,
    "extensions": Client.GOOSE,
}
"""Each with the client that it shows the file to be for."""
# In VS Code's settings, workspaces and development containers.
WRAPPERS = ("mcp", "settings", "customizations", "vscode")
STARTS_A_SERVER = frozenset({"command", "cmd", "url", "uri", "serverUrl", "httpUrl"})


@dataclass(frozen=True)
class Entry:
    name: str
    settings: Any = field(repr=False)
    dialect: Dialect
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


class _Object(dict[str, Any]):
    """Remembers repeated keys, where a plain dict would lose a server without a word."""

    def __init__(self, pairs: Any = ()) -> None:
        self.pairs: list[tuple[str, Any]] = list(pairs)
        super().__init__(self.pairs)


def read_client_file(path: Path) -> ClientFile:
    document = _parse(read_text(path), path)
    lists = list(_server_lists(document, path)) or [(None, document)] * _lists_servers(document)
    client = next((client for client, _ in lists if client), None) or _client_at(path, lists)
    entries = [entry for _, servers in lists for entry in _entries(servers, client, _workspace_of(path))]
    choices: dict[str, Any] = _child(document, "mcp") if client is not Client.OPENCODE else {}  # Gemini's
    for at, entry in enumerate(entries):
        if entry.name in (choices.get("excluded") or ()) or entry.name not in (choices.get("allowed") or [entry.name]):
            entries[at] = replace(entry, switched_off=True)
    for folder, project in _child(document, "projects").pairs:
        for _, servers in _server_lists(project, path):
            entries += _entries(servers, Client.CLAUDE_CODE, Path(folder), project)
    if not entries:
        raise FileError(
            path, "lists no MCP servers", advice=f"they are looked for under {', '.join(SERVER_LISTS)} and mcp"
        )
    return ClientFile(path, entries, client, False in _child(document, "tools").values())


def _client_at(path: Path, lists: list[tuple[Any, _Object]]) -> Client:
    if "desktop" in path.stem.lower():
        return Client.CLAUDE_DESKTOP
    has_http_url = any("httpUrl" in _child(servers, name) for _, servers in lists for name in servers)
    return (
        Client.GEMINI
        if has_http_url or "gemini" in f"{path.absolute().parent.name}/{path.name}"
        else Client.CLAUDE_CODE
    )


def _parse(text: str, path: Path) -> Any:
    if path.suffix.lower() == ".toml":
        return _with_pairs(parse_toml(text, path))
    if path.suffix.lower() in (".yaml", ".yml"):
        try:
            return _with_pairs(yaml.safe_load(text))
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            raise FileError(path, "is not valid YAML", line=mark and mark.line + 1) from None
    try:
        try:  # far quicker, and ~/.claude.json grows to megabytes
            return json.loads(text, object_pairs_hook=_Object)
        except ValueError:
            return json5.loads(text, object_pairs_hook=_Object)
    except RecursionError:
        raise FileError(path, "is nested too deeply") from None
    except ValueError as error:
        place = re.match(r"<string>:(\d+) .* at column (\d+)", str(error), re.DOTALL)
        problem = f"is not valid JSON at column {place[2]}" if place else "is not valid JSON"
        advice = "look for a missing comma, bracket or straight quote; comments and trailing commas are fine"
        raise FileError(path, problem, line=int(place[1]) if place else None, advice=advice) from None


def _with_pairs(value: Any) -> Any:
    return _Object((str(key), _with_pairs(it)) for key, it in value.items()) if isinstance(value, dict) else value


def _lists_servers(section: Any) -> bool:
    """Whether its members are themselves servers, with no key around them."""
    return isinstance(section, _Object) and any(STARTS_A_SERVER & _child(section, name).keys() for name in section)


def _child(parent: Any, key: str) -> _Object:
    child = parent.get(key) if isinstance(parent, dict) else None
    return child if isinstance(child, _Object) else _Object()


def _server_lists(section: Any, path: Path) -> Iterator[tuple[Client | None, _Object]]:
    for key, value in section.pairs if isinstance(section, _Object) else ():
        if key == "mcp" and _lists_servers(value):
            yield Client.OPENCODE, value
        elif key in WRAPPERS:
            yield from _server_lists(value, path)
        elif key not in SERVER_LISTS or (key == "extensions" and not _lists_servers(value)):
            continue
        elif isinstance(value, _Object):
            yield SERVER_LISTS[key], value
        elif isinstance(value, list) and value and all(isinstance(it, dict) for it in value):
            yield Client.CONTINUE, _Object((str(it.get("name") or it.get("uses") or "server"), it) for it in value)
        elif value:
            raise FileError(path, f"`{key}` must be an object that maps each name to a server")


def _entries(servers: _Object, client: Client, workspace: Path | None, project: Any = None) -> Iterator[Entry]:
    disabled = project.get("disabledMcpServers") if project else None
    last = {name: position for position, (name, _) in enumerate(servers.pairs)}
    for position, (name, settings) in enumerate(servers.pairs):
        switched_off = isinstance(disabled, list) and name in disabled
        yield Entry(
            name,
            in_common_spelling(settings, client),
            dialect_of(client),
            workspace,
            bool(project),
            switched_off,
            position != last[name],
        )


def _workspace_of(path: Path) -> Path | None:
    folder = Path(os.path.abspath(path)).parent
    if (
        folder.name in (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".roo", ".devcontainer")
        and folder.parent != Path.home()
    ):
        return folder.parent
    return (
        folder
        if path.name == ".mcp.json"
        or (path.stem == "opencode" and folder.name != "opencode")
        or path.suffix == ".code-workspace"
        else None
    )
