"""One call on its way to an upstream: how long it may take, and how far it has come."""

import asyncio

from foresign.config import UpstreamConfig
from foresign.model.call import Channel, RelayChannel
from foresign.model.text import JsonObject


class Attempt(RelayChannel):
    """Progress starts the time-out again, up to a ceiling. Time in which the caller is being asked does not count."""

    def __init__(self, caller: Channel, config: UpstreamConfig) -> None:
        super().__init__(caller)
        self.clock = asyncio.timeout(config.timeout)
        self._now = asyncio.get_running_loop().time
        self._config = config
        self._ceiling = self._now() + max(config.timeout, config.max_timeout)
        self._questions = 0
        self.is_running = True
        self.was_taken = False
        """Whether the upstream has answered a request of this call. After that, no refusal proves that nothing ran."""

    def limit(self, upstream: str) -> str:
        """The one that has run out."""
        if self.clock.when() == self._ceiling and self._config.max_timeout > self._config.timeout:
            return f"{self._config.max_timeout:g} s (upstreams.{upstream}.max_timeout)"
        return f"{self._config.timeout:g} s (upstreams.{upstream}.timeout)"

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._start_again()
        if self._caller.wants_progress:
            await self._caller.progress(progress, total, message)

    async def ask(self, questions: dict[str, JsonObject]) -> dict[str, JsonObject]:
        asked = self._now()
        self._questions += 1
        self._start_again()
        try:
            return await super().ask(questions)
        finally:
            self._questions -= 1
            self._ceiling += self._now() - asked
            self._start_again()

    def _start_again(self) -> None:
        if self.is_running and not self.clock.expired():
            self.clock.reschedule(None if self._questions else min(self._now() + self._config.timeout, self._ceiling))
