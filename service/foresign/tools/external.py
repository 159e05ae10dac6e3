"""Tools that Foresign judges and does not run: a coding agent's own, and those under `[external]`."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from foresign.errors import HandlerError
from foresign.model.call import Call, Channel
from foresign.model.capability import HOST, Capability, Kind
from foresign.model.text import JsonObject
from foresign.tools.binding import Binding

# A name that fits a glob is the caller's own text, and goes in the permanent part of the log.
TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
TEXT, TEXTS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}


def _host(name: str, description: str, tags: str, properties: JsonObject, *required: str) -> Capability:
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": True}
    definition = {"name": name, "description": description, "inputSchema": schema}
    return Capability(HOST, name, definition, frozenset(tags.split()), kind=Kind.EXTERNAL)


HOST_CAPABILITIES = [
    _host("shell", "Run shell text", "", {"command": TEXT, "cwd": TEXT}, "command"),
    _host("read", "Read files", "read", {"paths": TEXTS}, "paths"),
    _host("search", "List or search files", "read", {"paths": TEXTS}, "paths"),
    _host("write", "Write files", "write", {"paths": TEXTS}, "paths"),
    _host("edit", "Edit files", "write", {"paths": TEXTS}, "paths"),
    _host("fetch", "Fetch or search the web", "outbound untrusted", {"urls": TEXTS}, "urls"),
    _host("internal", "Change only the agent's own state", "read", {"tool": TEXT, "arguments": {}}, "tool"),
    _host("other", "Any tool that is neither mapped nor declared", "", {"tool": TEXT, "arguments": {}}, "tool"),
]


async def _never_run(call: Call, _channel: Channel) -> JsonObject:
    raise HandlerError(f"Foresign does not run {call.capability}")


class Externals:
    def __init__(self, known: Iterable[Capability] = (), globs: Mapping[str, list[str]] | None = None) -> None:
        self.known = {it.name: it for it in known}
        self.globs = globs or {}
        self.servers = {*self.globs, *(it.server for it in self.known.values())}
        self.binding_for = lru_cache(maxsize=4096)(self._bind)

    def get(self, name: str) -> Capability | None:
        server, _, tool = name.partition(".")
        if name in self.known or not TOOL_NAME.fullmatch(tool):
            return self.known.get(name)
        is_declared = any(fnmatchcase(tool, glob) for glob in self.globs.get(server, ()))
        return Capability(server, tool, kind=Kind.EXTERNAL) if is_declared else None

    def binding_even_if_gone(self, name: str) -> Binding:
        """For a call that was permitted before the configuration changed."""
        server, _, tool = name.partition(".")
        return self.binding_for(name) or Binding(Capability(server, tool, kind=Kind.EXTERNAL), _never_run)

    def _bind(self, name: str) -> Binding | None:
        return Binding(capability, _never_run) if (capability := self.get(name)) else None
