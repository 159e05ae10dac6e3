"""All that a decision depends on besides the pack."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property

from foresign.model.capability import Capability
from foresign.model.history import NO_HISTORY, History
from foresign.model.principal import Principal
from foresign.model.text import JsonObject
from foresign.model.times import stamp

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

Needs = frozenset[str]
"""The facts and the parts of history that some rule reads, by name. The others are left out, and cost nothing."""


@dataclass(frozen=True)
class PolicyInput:
    principal: Principal
    capability: Capability
    tags: frozenset[str]
    now: datetime
    arguments: JsonObject = field(default_factory=dict)
    unpacked: JsonObject = field(default_factory=dict)
    """Those of the arguments that a server may read as other values, with those values."""
    facts: JsonObject = field(default_factory=dict)
    history: History = NO_HISTORY
    zone: tzinfo = UTC
    windows: list[str] = field(default_factory=list)
    """The names under `[time.windows]` that hold now."""

    @property
    def interpretations(self) -> list["PolicyInput"]:
        return [self, replace(self, arguments=self.arguments | self.unpacked, unpacked={})] if self.unpacked else [self]

    @cached_property
    def time(self) -> JsonObject:
        now = self.now
        iso = stamp(now)[:23] + "Z"  # Cedar's datetime takes no more than milliseconds
        return {
            "iso": iso,
            "unix": int(now.timestamp()),
            **_clock_face(now),
            "local": _clock_face(now.astimezone(self.zone)),
            "windows": self.windows,
        }

    @property
    def earlier_calls(self) -> JsonObject:
        """History as rules see it. Sightings reach them only through facts."""
        return {name: part for name, part in self.history.as_json().items() if name != "sightings"}

    def as_document(self, data: JsonObject) -> JsonObject:
        """As Rego sees it, with the pack's own `data`."""
        principal, capability = self.principal, self.capability
        return {
            "principal": {"id": principal.id, "groups": sorted(principal.groups), "claims": dict(principal.claims)},
            "capability": {
                "name": capability.name,
                "server": capability.server,
                "tool": capability.tool,
                "tags": sorted(self.tags),
            },
            "arguments": self.arguments,
            "facts": self.facts,
            "history": self.earlier_calls,
            "time": self.time,
            "data": data,
        }


def _clock_face(moment: datetime) -> JsonObject:
    return {"hour": moment.hour, "weekday": WEEKDAYS[moment.weekday()]}
