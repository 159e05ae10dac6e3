"""facts.toml: what the organisation knows about its tools, its paths and itself."""

import math
from datetime import date, time
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from foresign.files import Section, parse_toml, validate
from foresign.model.capability import Capability
from foresign.policy.paths import PathClasses
from foresign.policy.source import FACTS_FILE, PackSource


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


class FactsFile(Section):
    tags: dict[str, list[str]] = Field(default_factory=dict)
    paths: Annotated[dict[str, list[str]], AfterValidator(_valid_globs)] = Field(default_factory=dict)
    path_arguments: dict[str, list[str]] = Field(default_factory=dict)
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

    def path_arguments_of(self, capability: Capability) -> frozenset[str] | None:
        """The argument names declared to be paths, or None where the default applies."""
        declared = [names for glob, names in self.path_arguments.items() if fnmatchcase(capability.name, glob)]
        return frozenset().union(*declared) if declared else None
