"""Checking a whole pack."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from foresign.config import Config, PolicyConfig
from foresign.errors import FileError, ForesignError
from foresign.facts.facts_file import FactsFile
from foresign.gate.reload import check_stored_masks
from foresign.model.pack_source import PackSource
from foresign.model.shape import Shape
from foresign.model.text import shorten
from foresign.policy.cedar.parser import check_classes, parse_rules
from foresign.policy.pack import Pack
from foresign.policy.rego.binary import find_opa
from foresign.policy.rego.compiler import workspace
from foresign.policy.rego.modules import Modules
from foresign.policy.rules import Rule
from foresign.policy.source import CASES_FOLDER
from foresign.workbench.cases import Case, read_cases
from foresign.workbench.catalogue import Catalogue
from foresign.workbench.check import rego
from foresign.workbench.check import rego_heads as heads
from foresign.workbench.check.cedar import CedarChecker
from foresign.workbench.check.facts import FactsChecker
from foresign.workbench.check.findings import Finding, errors_in
from foresign.workbench.check.uses import Reading, check_uses
from foresign.workbench.check.vocabulary import document_schema
from foresign.workbench.offline_judge import OfflineJudge, offline_judge


async def check_with_cases(
    source: PackSource, tools: Catalogue, config: Config, loaded: Pack | None = None
) -> list[Finding]:
    """All that keeps a pack out of force. A half-written file often parses, and only a case shows what it lacks."""
    findings = await check(source, tools, config)
    if errors_in(findings):
        return findings
    try:
        cases = [(file, case) for file, case in read_cases(source.folder / CASES_FOLDER) if case.restricts]
        if not cases:
            return findings
        async with nullcontext(OfflineJudge(loaded, config)) if loaded else offline_judge(source, config) as bench:
            return findings + [finding async for finding in _eased(cases, bench, tools)]
    except FileError as error:
        return [*findings, Finding.of(error)]


async def _eased(cases: list[tuple[Path, Case]], bench: OfflineJudge, tools: Catalogue) -> AsyncIterator[Finding]:
    for file, case in cases:
        try:
            trial = case.as_trial(tools, bench.config)
        except ForesignError:
            continue  # no such capability, so no such call gets through
        decision, _ = await bench.judge(trial)
        if how := case.eased_by(decision):
            advice = "if a rule file was still being written, finish it; if the change is meant, change the case"
            yield Finding(str(file), None, f"the case {shorten(case.name)!r} {how}", advice)


async def check(source: PackSource, tools: Catalogue, config: Config) -> list[Finding]:
    """What can be told from the pack's text."""
    tools = tools.with_those_in(source.files.values())
    try:
        checker = await asyncio.to_thread(_Checker, source, tools)
        findings = await asyncio.to_thread(lambda: list(checker.cedar()))
        findings += await checker.rego(config.policy)
        check_stored_masks(source, checker.facts, config.audit)
    except FileError as error:
        return [Finding.of(error)]
    findings += FactsChecker(source, checker.facts, tools).findings(checker.tags_in_rules)
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.file, finding.line or 0))


class _Checker:
    def __init__(self, source: PackSource, tools: Catalogue) -> None:
        self.facts = FactsFile.of(source)
        self.tags_in_rules: set[str] = set()
        self._source = source
        self._tools = tools
        self._schema = document_schema(self.facts, tools)
        self._document = Shape(self._schema)

    def cedar(self) -> Iterator[Finding]:
        checker, rules = CedarChecker(self.facts, self._tools, self._document), []
        for name, text in self._source.ending_in(".cedar").items():
            try:
                for rule in parse_rules(text, self._source.folder, name):
                    rules.append(rule)
                    check_classes(rule, self.facts.all_detectors)
            except FileError as error:
                yield Finding.of(error)
        for rule in rules:
            slips = self._check(reading := checker.read(rule)) or list(checker.never_matches(rule))
            yield from slips or checker.validate(rule, reading)
        yield from _repeated_ids(rule.rule for rule in rules)

    async def rego(self, config: PolicyConfig) -> list[Finding]:
        if not self._source.ending_in(".rego"):
            return []
        modules = Modules.of(self._source)
        with workspace(find_opa(config.opa_binary), self._source.folder, modules.files) as copy:
            trees = await rego.parse(copy)
            typed = await rego.check_strictly(copy, self._schema)
        readings = rego.readings(trees, modules, self.facts, self._tools)
        slips = await asyncio.to_thread(lambda: [it for reading in readings for it in self._check(reading)])
        slips += heads.faults(trees, self.facts.all_detectors)
        explained = {(it.file, it.line) for it in slips if it.severity == "error"}
        slips += [
            replace(it, rule=rego.rule_at(trees, modules, it)) for it in typed if (it.file, it.line) not in explained
        ]
        if not slips:
            modules.require_a_decision()
        return slips

    def _check(self, reading: Reading) -> list[Finding]:
        self.tags_in_rules |= {
            it.literal for it in reading.uses if it.path[-1:] == ("tags",) and isinstance(it.literal, str)
        }
        return list(check_uses(reading, self._document))


def _repeated_ids(rules: Iterable[Rule]) -> Iterator[Finding]:
    first: dict[str, Rule] = {}
    for rule in rules:
        if (earlier := first.setdefault(rule.id, rule)) is not rule:
            message = f"its id is also used at {earlier.file}:{earlier.line}, so the log cannot tell them apart"
            yield Finding(rule.file, rule.line, message, None, rule.id, "warning")
