"""What it takes to declare a fact. The declarations are in facts/declared/."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar

from foresign.facts.facts_file import FactsFile, Profile
from foresign.facts.machine import Local, Machine, machine_of
from foresign.facts.policy_input import Needs
from foresign.model.call import Call
from foresign.model.capability import Capability, PathContext
from foresign.model.history import NO_DELTA, NO_HISTORY, History, HistoryDelta
from foresign.model.text import JsonObject

T = TypeVar("T")

MAX_DOUBTS = 10
"""They only explain why a text is opaque."""


@dataclass
class FactContext:
    """A call whose facts are being worked out, under one pack and at one moment."""

    call: Call
    capability: Capability
    facts_file: FactsFile
    profile: Profile
    now: datetime
    needs: Needs
    unpacked: JsonObject = field(default_factory=dict)
    facts: JsonObject = field(default_factory=dict)
    history_delta: HistoryDelta = NO_DELTA
    history: History = NO_HISTORY
    layers: dict[str, bool] = field(default_factory=dict)
    """Those that may apply to the call, each with whether it surely does."""
    as_layers_see_it: dict[str, "FactContext"] = field(default_factory=dict)
    _results: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def machine(self) -> Machine:
        """The one that the tool runs on, unless another is put in its place before any fact is worked out."""
        return machine_of(self.call, self.capability)

    @property
    def interpretations(self) -> list[JsonObject]:
        """Everything that the server may take the arguments to say."""
        return [self.call.arguments, self.unpacked]

    def interpretations_without(self, names: Collection[str]) -> list[JsonObject]:
        return [
            {name: value for name, value in reading.items() if name not in names} for reading in self.interpretations
        ]

    @property
    def where(self) -> PathContext:
        return self.call.enforcer.where if self.call.enforcer else self.capability.paths

    @cached_property
    def this_machine(self) -> Machine:
        """Where Foresign's own files are, wherever the tool runs. No fact may look at it."""
        return self.machine if isinstance(self.machine, Local) else Local()

    def with_arguments(self, arguments: JsonObject, unpacked: JsonObject) -> "FactContext":
        """The same call with other arguments, and nothing worked out."""
        call = replace(self.call, arguments=arguments)
        return FactContext(call, self.capability, self.facts_file, self.profile, self.now, self.needs, unpacked)

    def twin(self, facts_file: FactsFile, needs: Needs) -> "FactContext":
        """For other rules. It starts from all that is worked out, and what it works out stays its own."""
        facts, results = dict(self.facts), dict(self._results)
        twin = replace(self, facts_file=facts_file, needs=needs, facts=facts, as_layers_see_it={}, _results=results)
        twin.machine = self.machine
        return twin

    def switch_to(self, facts_file: FactsFile, profile: Profile) -> None:
        if facts_file.path_classes is not self.facts_file.path_classes:
            self._results.clear()
        self.facts_file, self.profile = facts_file, profile

    def settle(self, work: Callable[["FactContext"], T], result: T) -> None:
        self._results[work] = result

    def once(self, work: Callable[["FactContext"], T]) -> T:
        """For work that several facts share."""
        if work not in self._results:
            self._results[work] = work(self)
        result: T = self._results[work]
        return result


class Cost(Enum):
    ALWAYS = auto()
    WHEN_READ = auto()
    """It is worked out only for a call to which a rule that reads it applies."""
    HISTORY = auto()
    """Likewise, and not until history has been looked up."""


@dataclass(frozen=True)
class Fact:
    """The document, both engines' schemas, `policy check` and the manual's table all follow from this."""

    name: str
    meaning: str
    schema: Callable[[FactsFile], JsonObject]
    compute: Callable[[FactContext], Any]
    """Raises `ArgumentError` for a call that it cannot work out."""
    cost: Cost = Cost.WHEN_READ
    is_steady: bool = False
    """Whether it has few values, so that answers about it are worth remembering."""
    steady_members: tuple[str, ...] = ()
    """Those of its members that do."""
    is_optional: bool = False
    """Whether it is absent where it does not apply, which `compute` shows with None."""
    shown: tuple[str, ...] = ()
    """The members that its call's record keeps, for approvers and reviewers to read."""
    told_to_caller: tuple[str, ...] = ()
    """The members that explain a refusal, so that the caller can do better."""
    is_searched: bool = False
    """Whether reviewers search the log by it. Then it is worked out even if no rule reads it."""
    prepare: Callable[[FactContext], Any] | None = None
    """For a fact that waits for history: the work that grows with the arguments, and can be done `once` before."""


TEXT, WHOLE, NUMBER, BOOLEAN = ({"type": name} for name in ("string", "integer", "number", "boolean"))


def list_of(item: JsonObject) -> JsonObject:
    return {"type": "array", "items": item}


def text_like(pattern: str, description: str) -> JsonObject:
    return {**TEXT, "x-form": [pattern, description]}


def one_of(kind: str, names: Iterable[str]) -> JsonObject:
    """`kind` is what a value is called when one is misspelt."""
    return {**TEXT, "x-kind": kind, "enum": sorted(set(map(str, names)))}


def record_of(kind: str, members: JsonObject, optional: Iterable[str] = ()) -> JsonObject:
    required = [name for name in members if name not in optional]
    return {
        "type": "object",
        "x-kind": kind,
        "properties": members,
        "required": required,
        "additionalProperties": False,
    }
