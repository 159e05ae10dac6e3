"""History worked out again from the log, for a pack that tags or counts differently from the one that recorded it."""

from collections import OrderedDict, defaultdict, deque
from datetime import datetime, timedelta
from decimal import Decimal

from foresign.errors import ArgumentError
from foresign.model.history import EXACT, Footprint, History
from foresign.policy.pack import Pack
from foresign.workbench.trial import Trial

MAX_SCOPES = 10_000


class _Window:
    def __init__(self) -> None:
        self._entries: deque[tuple[datetime, Decimal]] = deque()
        self._total = Decimal(0)

    def add(self, time: datetime, amount: Decimal) -> None:
        self._entries.append((time, amount))
        self._total = EXACT.add(self._total, amount)

    def total_since(self, start: datetime) -> Decimal:
        while self._entries and self._entries[0][0] <= start:
            self._total = EXACT.subtract(self._total, self._entries.popleft()[1])
        return self._total


class Retracing:
    """It follows the calls that really ran, as those that a pack would have stopped still had their effect."""

    def __init__(self, pack: Pack, lifetime: float) -> None:
        self._pack = pack
        self._lifetime = timedelta(seconds=lifetime)
        self._tags: OrderedDict[str, dict[str, datetime]] = OrderedDict()
        self._windows: dict[tuple[str, str], _Window] = defaultdict(_Window)

    def clear(self, scope: str) -> None:
        self._tags.pop(scope, None)

    def step(self, trial: Trial, scope: str, *, ran: bool) -> History:
        """Return the history that this call would have seen, and move past it."""
        try:
            footprint = self._pack.footprint(trial.call, trial.capability)
        except ArgumentError:
            footprint = Footprint(self._pack.tags_of(trial.capability))
        marks, expires = self._tags.get(scope, {}), scope.startswith("principal:")
        tags = frozenset(tag for tag, time in marks.items() if not expires or trial.now - time < self._lifetime)
        counters = {}
        for name, counter in self._pack.facts.counters.items():
            window = self._windows[trial.principal.id, name]
            counters[name] = footprint.on_top_of(
                name, window.total_since(trial.now - timedelta(seconds=counter.window))
            )
            if ran and name in footprint.amounts:
                window.add(trial.now, footprint.amounts[name])
        if ran:
            self._tags[scope] = marks | dict.fromkeys(footprint.tags, trial.now)
            self._tags.move_to_end(scope)
            if len(self._tags) > MAX_SCOPES:
                self._tags.popitem(last=False)
        return History(tags, counters)
