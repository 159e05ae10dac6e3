"""What earlier calls mean for this one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Context, Decimal
from enum import StrEnum

from foresign.model.text import JsonObject

EXACT = Context(prec=60)
"""Wide enough that no amount is lost beside a running total."""


class Origin(StrEnum):
    """How a destination came to be known."""

    LISTED = "listed"
    TRUSTED = "trusted"
    UNTRUSTED = "untrusted"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class History:
    """A part is None where no rule reads it, so that it was not looked up."""

    tags: frozenset[str] | None = None
    counters: Mapping[str, int | float] | None = None
    sightings: Mapping[str, str] | None = None
    """Those of the call's destinations that have been seen in results, each with its origin."""

    def as_json(self) -> JsonObject:
        parts = {**vars(self), "tags": None if self.tags is None else sorted(self.tags)}
        return {name: part for name, part in parts.items() if part is not None}

    @classmethod
    def from_json(cls, parts: JsonObject) -> "History":
        return cls(frozenset(parts["tags"]) if "tags" in parts else None, parts.get("counters"), parts.get("sightings"))


@dataclass(frozen=True)
class HistoryDelta:
    """What calls add to history by running."""

    tags: frozenset[str] = frozenset()
    amounts: Mapping[str, Decimal] = field(default_factory=dict)

    def __add__(self, other: "HistoryDelta") -> "HistoryDelta":
        sums = {name: EXACT.add(self.amounts.get(name, 0), amount) for name, amount in other.amounts.items()}
        return HistoryDelta(self.tags | other.tags, {**self.amounts, **sums})

    def on_top_of(self, counter: str, earlier: Decimal) -> int | float:
        total = EXACT.add(earlier, self.amounts.get(counter, 0))
        return int(total) if total == int(total) else float(total)


NO_HISTORY, NO_DELTA = History(), HistoryDelta()
