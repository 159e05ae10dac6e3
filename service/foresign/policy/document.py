"""The one document that both languages judge."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from foresign.model.capability import Capability
from foresign.model.clock import stamp
from foresign.model.history import NO_FOOTPRINT, NO_HISTORY, Footprint, History, Origin
from foresign.model.principal import Principal
from foresign.model.text import JsonObject
from foresign.policy.addresses import emails_of, hosts_of
from foresign.policy.destinations import Destination
from foresign.policy.facts_file import FactsFile
from foresign.policy.paths import NO_PATHS, FoundPaths

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

Needs = frozenset[str]
"""The costly parts of the document that some rule reads. The others are left out, and cost nothing."""
COSTLY = {"facts": ("hosts", "emails", "email_domains", "destinations", "provenance"), "history": ("tags", "counters")}
PROVENANCE = frozenset({"destinations", "provenance"})
FROM_HISTORY = PROVENANCE | {*COSTLY["history"]}


def needs_of(references: Iterable[tuple[str, ...]]) -> Needs:
    """A reference is a path into the document. One that stops short needs everything below it."""
    paths = {reference[:2] for reference in references}
    return frozenset(name for part, names in COSTLY.items() for name in names if paths & {(), (part,), (part, name)})


EVERYTHING = needs_of([()])


@dataclass(frozen=True)
class Situation:
    """All that a decision depends on besides the pack. The log keeps it, so a decision can be made again."""

    principal: Principal
    capability: Capability
    arguments: JsonObject
    now: datetime
    paths: FoundPaths = NO_PATHS
    needs: Needs = frozenset()
    footprint: Footprint = NO_FOOTPRINT
    destinations: tuple[Destination, ...] = ()
    history: History = NO_HISTORY

    def context(self) -> JsonObject:
        """What a decision's record does not already hold."""
        parts = {
            "groups": sorted(self.principal.groups),
            "claims": dict(self.principal.claims),
            "paths": self.paths.places,
            "aliases": self.paths.aliases,
            "history": self.history is not NO_HISTORY and self.history.as_json(),
        }
        return {name: part for name, part in parts.items() if part}


class Document:
    """A situation as one pack sees it. Each part is worked out when an engine first asks for it."""

    def __init__(self, situation: Situation, facts_file: FactsFile, tags: frozenset[str]) -> None:
        self.situation = situation
        self.tags = tags
        self.data = facts_file.data
        self.facts_file = facts_file

    @cached_property
    def facts(self) -> JsonObject:
        situation, classes = self.situation, self.facts_file.path_classes
        facts: JsonObject = {
            "paths": list(situation.paths.places),
            "paths_any": classes.matched_by_any(situation.paths),
            "paths_all": classes.matched_by_all(situation.paths),
        }
        if "hosts" in situation.needs:
            facts["hosts"] = hosts_of(situation.arguments)
        if situation.needs & {"emails", "email_domains"}:
            facts["emails"] = emails_of(situation.arguments)
            facts["email_domains"] = sorted({address.rpartition("@")[2] for address in facts["emails"]})
        if situation.needs & PROVENANCE:
            facts["destinations"] = [{**vars(it), "origin": self._origin_of(it)} for it in situation.destinations]
            facts["provenance"] = sorted({it["origin"] for it in facts["destinations"]})
        return facts

    @property
    def history(self) -> JsonObject:
        return {name: part for name, part in self.situation.history.as_json().items() if name != "sightings"}

    def _origin_of(self, destination: Destination) -> str:
        if destination.is_listed(self.facts_file.destinations.listed):
            return Origin.LISTED.value
        sightings = self.situation.history.sightings if destination.kind != "unparsed" else None
        return (sightings or {}).get(destination.value, Origin.UNKNOWN.value)

    @cached_property
    def time(self) -> JsonObject:
        now = self.situation.now
        iso = stamp(now)[:23] + "Z"  # Cedar's datetime takes no more than milliseconds
        return {"iso": iso, "unix": int(now.timestamp()), "hour": now.hour, "weekday": WEEKDAYS[now.weekday()]}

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
            "history": self.history,
            "time": self.time,
            "data": self.data,
        }
