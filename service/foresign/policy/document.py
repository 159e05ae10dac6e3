"""The one document that both languages judge."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from foresign.model.capability import Capability
from foresign.model.clock import stamp
from foresign.model.principal import Principal
from foresign.model.text import JsonObject
from foresign.policy.facts_file import FactsFile
from foresign.policy.paths import FoundPaths

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


@dataclass(frozen=True)
class Situation:
    """All that a decision depends on besides the pack. The log keeps it, so a decision can be made again."""

    principal: Principal
    capability: Capability
    arguments: JsonObject
    now: datetime
    paths: FoundPaths = field(default_factory=FoundPaths)

    def context(self) -> JsonObject:
        """What a decision's record does not already hold."""
        parts = {
            "groups": sorted(self.principal.groups),
            "claims": dict(self.principal.claims),
            "paths": self.paths.places,
            "aliases": self.paths.aliases,
        }
        return {name: part for name, part in parts.items() if part}


class Document:
    """A situation as one pack sees it. Each part is worked out when an engine first asks for it."""

    def __init__(self, situation: Situation, facts_file: FactsFile, tags: frozenset[str]) -> None:
        self.situation = situation
        self.tags = tags
        self.data = facts_file.data
        self._facts_file = facts_file

    @cached_property
    def facts(self) -> JsonObject:
        paths, classes = self.situation.paths, self._facts_file.path_classes
        return {
            "paths": list(paths.places),
            "paths_any": classes.matched_by_any(paths),
            "paths_all": classes.matched_by_all(paths),
        }

    @cached_property
    def time(self) -> JsonObject:
        now = self.situation.now
        return {"iso": stamp(now), "unix": int(now.timestamp()), "hour": now.hour, "weekday": WEEKDAYS[now.weekday()]}

    def as_json(self) -> JsonObject:
        principal, capability = self.situation.principal, self.situation.capability
        return {
            "principal": {"id": principal.id, "groups": sorted(principal.groups), "claims": dict(principal.claims)},
            "capability": {
                "name": capability.name,
                "server": capability.server,
                "tool": capability.tool,
                "tags": sorted(self.tags),
            },
            "arguments": self.situation.arguments,
            "facts": self.facts,
            "time": self.time,
            "data": self.data,
        }
