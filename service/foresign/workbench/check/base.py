"""Facts of the company's that undo its base, or that its base undoes."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import tomlkit

from foresign.config import Config
from foresign.errors import ForesignError
from foresign.facts.base_facts import WITHOUT, Table, leaves_of, merged_facts, written_facts
from foresign.facts.files.globs import PathClasses
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.workbench.cases import cases_of
from foresign.workbench.catalogue import Catalogue
from foresign.workbench.check.facts import line_with
from foresign.workbench.check.findings import Finding
from foresign.workbench.offline_judge import offline_judge


def idle_globs(source: PackSource) -> Iterator[Finding]:
    """A `!` entry wins wherever it stands, so one of the base's also takes out what the company adds."""
    merged = merged_facts(source).get("paths", {})
    for name, globs in written_facts(source).get("paths", {}).items():
        added = [glob for glob in globs if not glob.startswith("!")]
        for exception in (glob for glob in merged[name] if glob.startswith("!") and glob not in globs):
            for glob in added:
                if PathClasses({name: [exception[1:]]}).matched_by_any([f"/{glob.lstrip('/')}"]):
                    message = f"{glob!r} adds nothing to {name}, as the base takes it out with {exception!r}"
                    advice = f'write paths.{name} = ["{exception}"] under [without]'
                    yield Finding(str(source.folder / FACTS_FILE), line_with(glob, source), message, advice)


async def rules_switched_off(source: PackSource, tools: Catalogue, config: Config) -> AsyncIterator[Finding]:
    """An exception to a rule eases some of its cases. Facts that ease every one have switched it off."""
    facts = written_facts(source)
    taken_out = facts.pop(WITHOUT, {}).get("rules", [])
    facts = _less_plain_exceptions(facts)
    if not source.base or all(value == [] for _, value in leaves_of(facts)):
        return
    base_files = {name: text for name, text in source.company.files.items() if name not in source.own.files}
    trying = PackSource(source.folder, base_files | {FACTS_FILE: tomlkit.dumps(facts)})
    eased: dict[str, list[bool]] = {}
    async with offline_judge(trying, config) as offline:
        for _, case in cases_of(source.base):
            if case.restricts and case.rules:
                with suppress(ForesignError):  # no such capability, so no such call gets through
                    decision, _ = await offline.judge(case.as_trial(tools, config))
                    for rule in case.rules:
                        eased.setdefault(rule, []).append(bool(case.eased_by(decision)) and rule not in decision.rules)
    for rule, outcomes in eased.items():
        if all(outcomes) and rule not in taken_out:
            message = f"with these facts, the base's rule {rule} stops none of the calls in its cases"
            advice = f'narrow what you added; if the rule is meant to go, write rules = ["{rule}"] under [without]'
            yield Finding(str(source.folder / FACTS_FILE), None, message, advice)


def _less_plain_exceptions(facts: Table) -> Table:
    """A host or an address that is listed by name may well be the one that a case uses."""
    data = {key: value for key, value in facts.get("data", {}).items() if not isinstance(value, list)}
    eased = facts | {"data": data, "destinations": facts.get("destinations", {}) | {"listed": []}}
    return {key: value for key, value in eased.items() if key != "layers"}
