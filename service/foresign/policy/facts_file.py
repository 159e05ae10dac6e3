"""facts.toml: what the organisation knows about its tools, its paths and itself."""

import math
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from foresign.files import Section, parse_toml, validate
from foresign.model.capability import Capability
from foresign.model.text import JsonObject
from foresign.model.times import Seconds
from foresign.policy.globs import PathClasses
from foresign.policy.source import FACTS_FILE, PackSource

MAX_AMOUNT = 10**18


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("numbers must be finite")
    return value.isoformat() if isinstance(value, date | time) else value


def _valid_globs(classes: dict[str, list[str]]) -> dict[str, list[str]]:
    PathClasses(classes)
    return classes


def matches_any(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _declared_for(capability: str, declarations: dict[str, list[str]]) -> frozenset[str] | None:
    declared = [names for glob, names in declarations.items() if fnmatchcase(capability, glob)]
    return frozenset().union(*declared) if declared else None


class Counter(Section):
    capabilities: list[str] = Field(min_length=1)
    sum: str | None = None
    window: Seconds

    def stored_as(self, name: str) -> str:
        """A counter that comes to sum something else starts afresh."""
        return f"{name} of {self.sum}" if self.sum else name

    def amount_in(self, arguments: JsonObject) -> Decimal | None:
        """None if the call has no amount that can be counted."""
        if self.sum is None:
            return Decimal(1)
        amount: Any = arguments
        for name in [self.sum] if self.sum in arguments else self.sum.split("."):
            amount = amount.get(name) if isinstance(amount, dict) else None
        return Decimal(repr(amount)) if type(amount) in (int, float) and 0 <= amount <= MAX_AMOUNT else None


class Destinations(Section):
    listed: list[str] = Field(default_factory=list)
    arguments: dict[str, list[str]] = Field(default_factory=dict)
    trusted_output: dict[str, list[str]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    """All that the facts file says of one capability. None stands for the default."""

    tags: frozenset[str]
    counters: dict[str, Counter]
    path_arguments: frozenset[str] | None
    destination_arguments: frozenset[str] | None
    trusted_output: frozenset[str]


class FactsFile(Section):
    tags: dict[str, list[str]] = Field(default_factory=dict)
    paths: Annotated[dict[str, list[str]], AfterValidator(_valid_globs)] = Field(default_factory=dict)
    path_arguments: dict[str, list[str]] = Field(default_factory=dict)
    secret_arguments: dict[str, list[str]] = Field(default_factory=dict)
    counters: dict[str, Counter] = Field(default_factory=dict)
    destinations: Destinations = Field(default_factory=Destinations)
    data: Annotated[dict[str, Any], AfterValidator(_as_json)] = Field(default_factory=dict)

    @classmethod
    def of(cls, source: PackSource) -> "FactsFile":
        file = source.folder / FACTS_FILE
        return validate(cls, parse_toml(source.files.get(FACTS_FILE, ""), file), file)

    @cached_property
    def path_classes(self) -> PathClasses:
        return PathClasses(self.paths)

    def tags_of(self, capability: Capability) -> frozenset[str]:
        return capability.tags | {tag for tag, globs in self.tags.items() if matches_any(capability.name, globs)}

    def profile_of(self, capability: Capability) -> Profile:
        tags = self.tags_of(capability)
        return Profile(
            tags,
            {name: it for name, it in self.counters.items() if matches_any(capability.name, it.capabilities)},
            _declared_for(capability.name, self.path_arguments),
            _declared_for(capability.name, self.destinations.arguments),
            _declared_for(capability.name, self.destinations.trusted_output)
            or frozenset(["*"] if "trusted" in tags and "untrusted" not in tags else []),
        )

    def secret_arguments_of(self, capability: str | None) -> frozenset[str]:
        """With None, those of every capability."""
        if capability is None:
            return frozenset().union(*self.secret_arguments.values())
        return _declared_for(capability, self.secret_arguments) or frozenset()
