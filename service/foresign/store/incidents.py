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
        self._unlisted: Counter[tuple[str, str, str | None]] = Counter()
        self._timer: asyncio.TimerHandle | None = None

    def report(self, cause: str, reason: str, principal: str | None = None, client: str | None = None) -> None:
        if self.may_list(cause, reason, principal):
            self._record(cause, reason, principal, 1, {"client": to_json(shorten(client))} if client else {})

    def may_list(self, cause: str, reason: str, principal: str | None, most: int = LISTED_PER_WINDOW) -> bool:
        """Whether there is room for a record of its own. If not, it has been counted.

        `cause` and `reason` are Foresign's own words and `principal` is a known one, which bounds the kinds.
        """
        self._timer = self._timer or asyncio.get_running_loop().call_later(WINDOW_SECONDS, self.flush)
        has_room = self._seen[cause, reason, principal] < most
        (self._seen if has_room else self._unlisted)[cause, reason, principal] += 1
        return has_room

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        unlisted, self._seen, self._unlisted, self._timer = self._unlisted, Counter(), Counter(), None
        for kind, count in unlisted.items():
            self._record(*kind, count, {})

    def _record(self, cause: str, reason: str, principal: str | None, count: int, details: dict[str, str]) -> None:
        fields = {"cause": cause, "reason": reason, "count": count, **({"principal": principal} if principal else {})}
        self._store.write_soon(lambda transaction: transaction.append("refusal", fields, details))
