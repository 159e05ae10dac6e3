"""A pack's text, parsed once for both the checker and the engines. Each part is parsed when it is first asked for."""

from functools import cached_property
from threading import Lock

from cachetools import LRUCache, cached

from foresign.config import AuditConfig
from foresign.errors import FileError, did_you_mean
from foresign.facts.base_facts import merged_text
from foresign.facts.facts_file import Counter, FactsFile
from foresign.facts.layer_facts import LayerFacts
from foresign.model.decision import Effect
from foresign.model.pack_source import FACTS_FILE, LAYERS_FOLDER, PackSource
from foresign.policy.base import rules_in_force
from foresign.policy.cedar.parser import CedarRule, check_classes, parse_rules
from foresign.policy.rego.modules import Modules


class ParsedPack:
    def __init__(self, source: PackSource) -> None:
        self.source = source

    @cached_property
    def facts(self) -> FactsFile:
        return FactsFile.of(self.source)

    @cached_property
    def facts_text(self) -> str:
        return merged_text(self.source)

    @cached_property
    def _rules(self) -> PackSource:
        return rules_in_force(self.source.company)

    @cached_property
    def cedar_with_faults(self) -> tuple[list[CedarRule], list[FileError]]:
        """A fault ends only the reading of its own file, so that the checker can report on the others."""
        detectors = self.facts.all_detectors
        rules, faults = [], []
        for name, text in self._rules.ending_in(".cedar").items():
            try:
                for rule in parse_rules(text, self.source.folder, name):
                    rules.append(rule)
                    check_classes(rule, detectors)
            except FileError as error:
                faults.append(error)
        return rules, faults

    @property
    def cedar(self) -> list[CedarRule]:
        rules, faults = self.cedar_with_faults
        if faults:
            raise faults[0]
        return rules

    @cached_property
    def rego(self) -> Modules:
        return Modules(self._rules)

    @cached_property
    def layers(self) -> dict[str, "ParsedLayer"]:
        source, named = self.source, self.facts.layers
        advice = f"each layer is a folder under {LAYERS_FOLDER}/, with a table [layers.NAME] in {FACTS_FILE}"
        for path in source.files.keys() - source.company.files.keys():
            if path.count("/") == 1:
                raise FileError(source.folder / path, "belongs to no layer", advice=advice)
        for name in source.layers.keys() - named.keys():
            problem = "is not named under [layers], so its rules would apply to nobody"
            raise FileError(source.layers[name].folder, problem, advice=did_you_mean(name, named) or advice)
        for name in named.keys() - source.layers.keys():
            raise FileError(source.folder / FACTS_FILE, f"the layer {name} has no rules or facts", advice=advice)
        return {name: ParsedLayer(name, self) for name in source.layers}

    @cached_property
    def layers_counters(self) -> dict[str, Counter]:
        return {name: counter for layer in self.layers.values() for name, counter in layer.tables.counters.items()}

    def check_stored_masks(self, audit: AuditConfig) -> None:
        try:
            self.facts.all_detectors.check(audit.redact)
        except ValueError as error:
            problem = f"audit.redact, in the configuration, names a class that this pack lacks: {error}"
            raise FileError(self.source.folder / FACTS_FILE, problem) from None


class ParsedLayer(ParsedPack):
    def __init__(self, name: str, company: ParsedPack) -> None:
        super().__init__(company.source.layers[name])
        self.tables = LayerFacts.of(name, company.source, company.facts)

    @cached_property
    def facts(self) -> FactsFile:
        return self.tables.seen

    def refuse_allow_rules(self) -> None:
        problem = "a layer cannot allow: only its deny, approval and redact rules count"
        advice = "remove the rule; to let a team add to one of the company's lists, give its layer `may_add`"
        for rule in (*(rule.rule for rule in self.cedar_with_faults[0]), *self.rego.rules):
            if rule.effect is Effect.ALLOW:
                raise FileError(rule.file, problem, line=rule.line, advice=advice)
        if Effect.ALLOW in self.rego.defined:  # by a default
            raise FileError(self.source.folder, problem, advice=advice)


@cached(LRUCache(4), key=id, lock=Lock())
def parse_pack(source: PackSource) -> ParsedPack:
    """Remembered, as one reading of a folder is checked, tried on its cases and then loaded."""
    return ParsedPack(source)
