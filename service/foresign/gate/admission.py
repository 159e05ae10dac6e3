"""The calls that are under way in this process, and the limits on them."""

import asyncio
from collections import Counter

from foresign.config import Limits
from foresign.model.clock import new_id

MAX_WAITING = 256


class Admission:
    def __init__(self, limits: Limits) -> None:
        self.process = new_id("proc")
        self.unfinished: Counter[str] = Counter()
        """Calls from before their decision until their outcome is on disk. The cleanup leaves these alone."""
        self.waiting = asyncio.Semaphore(MAX_WAITING)
        """Held by each call that waits for a person."""
        self.in_flight = 0
        self._limits = limits
        self._servers: dict[str, list[str]] = {}
        self._by_server: Counter[str] = Counter()

    def admit(self, call: str, server: str, *, always: bool = False) -> str | None:
        """Return why not, if there is no room. One server that is slow can fill only its own share."""
        if not always and self._by_server[server] >= self._limits.calls_per_server:
            return "too many calls are waiting for that server (limits.calls_per_server)"
        if not always and self.in_flight >= self._limits.calls_in_flight:
            return "too many calls are under way (limits.calls_in_flight)"
        self.owe(call)
        self.in_flight += 1
        self._servers.setdefault(call, []).append(server)
        self._by_server[server] += 1
        return None

    def leave(self, call: str) -> None:
        self._by_server[self._servers[call].pop()] -= 1
        if not self._servers[call]:
            del self._servers[call]
        self.in_flight -= 1
        self.discharge(call)

    def owe(self, call: str) -> None:
        """Take on the duty to record this call's outcome, if it comes to have one."""
        self.unfinished[call] += 1

    def discharge(self, call: str) -> None:
        self.unfinished[call] -= 1
        if not self.unfinished[call]:
            del self.unfinished[call]
