"""Finding the servers in a file of Claude Desktop, Claude Code, Cursor or VS Code."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

import json5

from foresign.errors import FileError
from foresign.files import read_text

SERVER_LISTS = ("mcpServers", "servers", "mcp.servers")


class Dialect(Enum):
    """What a client makes of `${...}`."""

    LITERAL = auto()
    """Claude Desktop expands nothing."""
    EDITOR = auto()
    """VS Code expands `${env:NAME}`, `${input:id}` and its own variables."""
    SHELL = auto()
    """Claude Code and Cursor are read as expanding `${NAME}` too."""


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
    is_vs_code: bool


class _Object(dict[str, Any]):
    """Remembers repeated keys, where a plain dict would lose a server without a word."""

    def __init__(self, pairs: Any = ()) -> None:
        self.pairs: list[tuple[str, Any]] = list(pairs)
        super().__init__(self.pairs)


def read_client_file(path: Path) -> ClientFile:
    document = _parse(read_text(path), path)
    lists = list(_server_lists(document, path))
    is_vs_code = any(key != "mcpServers" for key, _ in lists)
    dialect = Dialect.EDITOR if is_vs_code else Dialect.LITERAL if "desktop" in path.stem.lower() else Dialect.SHELL
    entries = [entry for _, servers in lists for entry in _entries(servers, dialect, _workspace_of(path))]
    for folder, project in _child(document, "projects").pairs:
        for _, servers in _server_lists(project, path):
            entries += _entries(servers, Dialect.SHELL, Path(folder), project)
    if not entries:
        raise FileError(path, "lists no MCP servers", advice="they are looked for under `mcpServers` and `servers`")
    return ClientFile(path, entries, is_vs_code)


def _parse(text: str, path: Path) -> Any:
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


def _child(parent: Any, key: str) -> _Object:
    child = parent.get(key) if isinstance(parent, dict) else None
    return child if isinstance(child, _Object) else _Object()


def _server_lists(section: Any, path: Path) -> Iterator[tuple[str, _Object]]:
    for key, value in section.pairs if isinstance(section, _Object) else ():
        if key in ("mcp", "settings"):  # VS Code's settings.json and *.code-workspace
            yield from _server_lists(value, path)
        elif key in SERVER_LISTS and isinstance(value, _Object):
            yield key, value
        elif key in SERVER_LISTS and value:
            raise FileError(path, f"`{key}` must be an object that maps each name to a server")


def _entries(servers: _Object, dialect: Dialect, workspace: Path | None, project: Any = None) -> Iterator[Entry]:
    disabled = project.get("disabledMcpServers") if project else None
    last = {name: position for position, (name, _) in enumerate(servers.pairs)}
    for position, (name, settings) in enumerate(servers.pairs):
        switched_off = isinstance(disabled, list) and name in disabled
        yield Entry(name, settings, dialect, workspace, bool(project), switched_off, position != last[name])


def _workspace_of(path: Path) -> Path | None:
    folder = Path(os.path.abspath(path)).parent
    if folder.name in (".vscode", ".cursor") and folder.parent != Path.home():
        return folder.parent
    return folder if path.name == ".mcp.json" or path.suffix == ".code-workspace" else None
