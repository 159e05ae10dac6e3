"""Requests turned away before they became calls. A flood is counted rather than listed."""

import asyncio
from collections import Counter

from foresign.model.text import shorten, to_json
from foresign.store.store import Store

WINDOW_SECONDS = 60
LISTED_PER_WINDOW = 5


class Incidents:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: Counter[tuple[str, str, str | None]] = Counter()
        self._timer: asyncio.TimerHandle | None = None

    def report(self, cause: str, reason: str, principal: str | None = None, client: str | None = None) -> None:
        """`cause` and `reason` are Foresign's own words and `principal` is a known one, which bounds the kinds."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(WINDOW_SECONDS, self.flush)
        self._seen[cause, reason, principal] += 1
        if self._seen[cause, reason, principal] <= LISTED_PER_WINDOW:
            self._record(cause, reason, principal, 1, {"client": to_json(shorten(client))} if client else {})

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        seen, self._seen, self._timer = self._seen, Counter(), None
        for kind, count in seen.items():
            if count > LISTED_PER_WINDOW:
                self._record(*kind, count - LISTED_PER_WINDOW, {})

    def _record(self, cause: str, reason: str, principal: str | None, count: int, details: dict[str, str]) -> None:
        fields = {"cause": cause, "reason": reason, "count": count, **({"principal": principal} if principal else {})}
        self._store.write_soon(lambda transaction: transaction.append("refusal", fields, details))
