"""A pack's text, parsed once for both the checker and the engines. Each part is parsed when it is first asked for."""

from functools import cached_property
from threading import Lock

from cachetools import LRUCache, cached

from foresign.config import AuditConfig
from foresign.errors import FileError
from foresign.facts.facts_file import FactsFile
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.policy.cedar.parser import CedarRule, check_classes, parse_rules
from foresign.policy.rego.modules import Modules


class ParsedPack:
    def __init__(self, source: PackSource) -> None:
        self.source = source

    @cached_property
    def facts(self) -> FactsFile:
        return FactsFile.of(self.source)

    @cached_property
    def cedar_with_faults(self) -> tuple[list[CedarRule], list[FileError]]:
        """A fault ends only the reading of its own file, so that the checker can report on the others."""
        detectors = self.facts.all_detectors
        rules, faults = [], []
        for name, text in self.source.ending_in(".cedar").items():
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
        return Modules(self.source)

    def check_stored_masks(self, audit: AuditConfig) -> None:
        try:
            self.facts.all_detectors.check(audit.redact)
        except ValueError as error:
            problem = f"audit.redact, in the configuration, names a class that this pack lacks: {error}"
            raise FileError(self.source.folder / FACTS_FILE, problem) from None


@cached(LRUCache(4), key=id, lock=Lock())
def parse_pack(source: PackSource) -> ParsedPack:
    """Remembered, as one reading of a folder is checked, tried on its cases and then loaded."""
    return ParsedPack(source)
