"""Every capability that exists now, and the health of the servers that offer them."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from foresign.capabilities.binding import Binding
from foresign.capabilities.names import FRONT_PREFIX, tool_name

WAIT_SECONDS = 10


class ServerState:
    """One server's place in the registry. An upstream's supervisor keeps it current."""

    def __init__(self, name: str, prefixed: bool, on_change: Callable[[], None]) -> None:
        self.name = name
        self.prefixed = prefixed
        self.bindings: list[Binding] = []
        self.rejected: dict[str, str] = {}
        """Tools that cannot be called, each with the reason."""
        self.problem: str | None = None
        self.wanted = asyncio.Event()
        """Set when a call is waiting, to cut the pause between two attempts to connect."""
        self.first_start = True
        self._on_change = on_change
        self._settled = asyncio.Event()
        self.connecting()

    def connecting(self) -> None:
        self.problem = self.problem or f"it has not started within {WAIT_SECONDS} s"
        self._deadline = time.monotonic() + WAIT_SECONDS
        self._settled.clear()

    def publish(self, bindings: Iterable[Binding], rejected: dict[str, str] | None = None) -> None:
        self.bindings, self.rejected = list(bindings), rejected or {}
        self._on_change()
        self.settle(None)

    def settle(self, problem: str | None) -> None:
        self.problem, self.first_start = problem, False
        self.wanted.clear()
        self._settled.set()

    async def settled(self) -> None:
        if not self._settled.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._settled.wait(), self._deadline - time.monotonic())

    async def reach(self) -> None:
        """Give a server that is down or starting its chance to come up."""
        if self.problem and self._settled.is_set():
            self.connecting()
            self.wanted.set()
        await self.settled()


class Registry:
    def __init__(self) -> None:
        self.servers: dict[str, ServerState] = {}
        self.by_name: dict[str, Binding] = {}
        self.by_tool_name: dict[str, Binding] = {}
        self.listeners: list[Callable[[], None]] = []

    def add_server(self, name: str, *, prefixed: bool = True) -> ServerState:
        self.servers[name] = ServerState(name, prefixed, self._index)
        return self.servers[name]

    async def started(self) -> None:
        """Wait for the servers that are on their first start."""
        for server in self.servers.values():
            if server.first_start:
                await server.settled()

    async def capability_for(self, name: str) -> str | None:
        """The capability that an MCP tool name stands for, or would if its server offered it."""
        server, _, tool = name.partition("__")
        if name not in self.by_tool_name:
            await (self.servers[server].reach() if server in self.servers else self.started())
        if binding := self.by_tool_name.get(name):
            return binding.capability.name
        return f"{server}.{tool}" if server in self.servers and f"{server}.{tool}" not in self.by_name else None

    def _index(self) -> None:
        self.by_name = {it.capability.name: it for server in self.servers.values() for it in server.bindings}
        self.by_tool_name = {}
        for server in self.servers.values():
            for binding in server.bindings:
                name = tool_name(binding.capability, prefixed=server.prefixed)
                if not server.prefixed and self._is_taken(name):
                    name = tool_name(binding.capability, prefixed=True)
                self.by_tool_name.setdefault(name, binding)
        for listener in self.listeners:
            listener()

    def _is_taken(self, bare_name: str) -> bool:
        """A tool without a prefix cannot pose as a front, as another server's tool, or as an earlier tool."""
        server, separator, _ = bare_name.partition("__")
        poses = bare_name.startswith(FRONT_PREFIX) or (bool(separator) and server in self.servers)
        return poses or bare_name in self.by_tool_name
