"""Cases: calls written down with the decision that they must get, in YAML under the pack's `cases` folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from foresign.errors import FileError
from foresign.files import Section, read_text, validate
from foresign.model.capability import Capability
from foresign.model.decision import Decision, Effect
from foresign.model.principal import Principal
from foresign.policy.pack import Pack
from foresign.policy.source import visible_files


class Case(Section):
    name: str
    principal: str = "agent"
    groups: list[str] = Field(default_factory=list)
    capability: str = Field(pattern=r"^[^.]+\..")
    arguments: dict[str, Any] = Field(default_factory=dict)
    expect: Effect
    rules: list[str] | None = None


class CaseFile(Section):
    cases: list[Case]


@dataclass(frozen=True)
class CaseResult:
    case: Case
    decision: Decision

    @property
    def passed(self) -> bool:
        same_rules = self.case.rules is None or set(self.case.rules) == set(self.decision.rules)
        return self.decision.effect is self.case.expect and same_rules


def read_cases(folder: Path) -> list[Case]:
    cases = []
    for file in visible_files(folder):
        if file.suffix.lower() in (".yaml", ".yml"):
            try:
                cases += validate(CaseFile, yaml.safe_load(read_text(file)), file).cases
            except yaml.YAMLError as error:
                raise FileError(file, f"is not valid YAML: {error}") from None
    return cases


async def run_case(case: Case, pack: Pack, known: Mapping[str, Capability], now: datetime) -> CaseResult:
    server, _, tool = case.capability.partition(".")
    capability = known.get(case.capability) or Capability(server, tool)
    # A case must give the same result on every machine, so its paths are not looked up on this one.
    capability = replace(capability, paths=replace(capability.paths, local=False))
    principal = Principal(case.principal, frozenset(case.groups))
    return CaseResult(case, await pack.decide(pack.situation(principal, capability, case.arguments, now)))
