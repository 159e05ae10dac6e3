"""Tools that Foresign judges and does not run: a coding agent's own, and those under `[external]`."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from foresign.errors import HandlerError
from foresign.model.call import Call, Channel
from foresign.model.capability import Capability, Kind
from foresign.model.text import JsonObject
from foresign.tools.binding import Binding

# A name that fits a glob is the caller's own text, and goes in the permanent part of the log.
TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


async def _never_run(call: Call, _channel: Channel) -> JsonObject:
    raise HandlerError(f"Foresign does not run {call.capability}")


class Externals:
    def __init__(self, known: Iterable[Capability] = (), globs: Mapping[str, list[str]] | None = None) -> None:
        self.known = {capability.name: capability for capability in known}
        self.globs = globs or {}
        self.servers = {*self.globs, *(capability.server for capability in self.known.values())}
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
