"""The calls that are under way in this process, and the limits on them."""

import asyncio
from collections import Counter

from foresign.config import Limits
from foresign.model.clock import new_id

MAX_WAITING = 256


class Traffic:
    def __init__(self, limits: Limits) -> None:
        self.process = new_id("proc")
        self.unsettled: Counter[str] = Counter()
        """Calls from before their decision until their outcome is on disk. The janitor leaves these alone."""
        self.in_flight = 0
        self.waiting = asyncio.Semaphore(MAX_WAITING)
        """Held by each call that waits for a person."""
        self._limits = limits
        self._by_server: Counter[str] = Counter()

    def admit(self, call: str, server: str) -> str | None:
        """Return why not, if there is no room. One server that is slow can fill only its own share."""
        if self._by_server[server] >= self._limits.calls_per_server:
            return "too many calls are waiting for that server (limits.calls_per_server)"
        if self.in_flight >= self._limits.calls_in_flight:
            return "too many calls are under way (limits.calls_in_flight)"
        self.claim(call)
        self.in_flight += 1
        self._by_server[server] += 1
        return None

    def release(self, server: str) -> None:
        self.in_flight -= 1
        self._by_server[server] -= 1

    def claim(self, call: str) -> None:
        """Take on the duty to record this call's outcome, if it comes to have one. `settle` ends that duty."""
        self.unsettled[call] += 1

    def settle(self, call: str) -> None:
        self.unsettled[call] -= 1
        if not self.unsettled[call]:
            del self.unsettled[call]
