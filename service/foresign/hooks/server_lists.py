"""Reading an MCP client's settings, and finding the servers in them. The hook and `foresign init --from` share this."""

import json
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

LIST_KEYS = ("mcpServers", "amp.mcpServers", "servers", "mcp.servers", "mcp_servers", "context_servers", "extensions")
# In VS Code's settings, workspaces and development containers.
WRAPPERS = ("mcp", "settings", "customizations", "vscode")
STARTS_A_SERVER = frozenset({"command", "cmd", "url", "uri", "serverUrl", "httpUrl"})
AS_ARRAY = "[]"


class ServerList(NamedTuple):
    keys: tuple[str, ...]
    """Those that lead to it from the top of the file, or of its project. `AS_ARRAY` follows the key of an array."""
    servers: list[tuple[str, Any]]
    project: str | None = None
    """The one folder that it is for."""


class KeepsRepeats(dict[str, Any]):
    """Remembers repeated keys, where a plain dict would lose a server without a word."""

    def __init__(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self.pairs = list(pairs)
        super().__init__(self.pairs)


def parse_settings(text: str, suffix: str, *, keep_repeats: bool = False) -> Any:
    """TOML, or JSON that may have comments. Raises `ValueError`."""
    if suffix == ".toml":
        return tomllib.loads(text)
    as_object = KeepsRepeats if keep_repeats else None
    try:  # far quicker, and ~/.claude.json grows to megabytes
        return json.loads(text, object_pairs_hook=as_object)
    except ValueError:
        import json5  # slow to import, and few files need it

        return json5.loads(text, object_pairs_hook=as_object)


def server_lists(document: Any) -> list[ServerList]:
    """Raises `ValueError` for a list that has the wrong form."""
    lists = list(_lists_in(document, ()))
    if not lists and _holds_servers(document):
        lists.append(ServerList((), _pairs(document)))
    for folder, project in _pairs(section(document, "projects")):
        lists += (ServerList(listed.keys, listed.servers, folder) for listed in _lists_in(project, ()))
    return lists


def section(parent: Any, key: str) -> dict[str, Any]:
    """Empty unless both are objects."""
    child = parent.get(key) if isinstance(parent, dict) else None
    return child if isinstance(child, dict) else {}


def _lists_in(parent: Any, above: tuple[str, ...]) -> Iterator[ServerList]:
    for key, value in _pairs(parent):
        keys = (*above, key)
        if key in ("mcp", "extensions") and _holds_servers(value):  # other clients keep other things under these
            yield ServerList(keys, _pairs(value))
        elif key in WRAPPERS:
            yield from _lists_in(value, keys)
        elif key not in LIST_KEYS or key == "extensions":
            continue
        elif isinstance(value, dict):
            yield ServerList(keys, _pairs(value))
        elif isinstance(value, list) and value and all(isinstance(server, dict) for server in value):
            named = [(str(server.get("name") or server.get("uses") or "server"), server) for server in value]
            yield ServerList((*keys, AS_ARRAY), named)
        elif value:
            raise ValueError(f"`{key}` must be an object that maps each name to a server")


def _holds_servers(value: Any) -> bool:
    """Whether its members are themselves servers, with no key around them."""
    return any(STARTS_A_SERVER & section(value, name).keys() for name, _ in _pairs(value))


def _pairs(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, KeepsRepeats):
        return value.pairs
    return list(value.items()) if isinstance(value, dict) else []
