"""Tying together the attempts of a call that waits for its caller's own user, as no request for approval does."""

from cachetools import TTLCache

from foresign.approvals.clearance import Clearance
from foresign.gate.records import Draft

MAX_WAITING, SECONDS = 10_000, 3600


class Attempts:
    """Only reviewers gain by it. What this process has not seen, or has forgotten, is told as a call of its own."""

    def __init__(self) -> None:
        self._first_attempts: TTLCache[str, str] = TTLCache(MAX_WAITING, SECONDS)

    def of(self, draft: Draft, clearance: Clearance) -> str | None:
        if not draft.decline_key or draft.call.dry_run or draft.stored:
            return None
        first = self._first_attempts.pop(draft.decline_key, None)
        if clearance.needs_confirmation and not clearance.approval_id:
            first = self._first_attempts[draft.decline_key] = first or draft.call.id
        return None if clearance.approval_id else first
