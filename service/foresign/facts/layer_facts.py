"""A layer's facts.toml, and how it joins the company's: all of it for the layer's rules, and `may_add` for theirs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from foresign.errors import FileError, did_you_mean
from foresign.facts.facts_file import Counter, FactsFile
from foresign.facts.shell.patterns import OPAQUE, UNCLASSIFIED, WILDCARD, CommandClasses
from foresign.facts.shell.script import Command, Script
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.model.text import JsonObject
from foresign.support.files import parse_toml

TABLES = ("data", "paths", "commands", "counters", "time.windows")
ONLY_THESE = f"a layer's {FACTS_FILE} may hold only {', '.join(f'[{table}]' for table in TABLES)}"


@dataclass(frozen=True)
class LayerFacts:
    seen: FactsFile
    """What the layer's rules see: its own tables over the company's."""
    added: JsonObject
    """Its entries for the lists that `may_add` names, by table."""
    counters: dict[str, Counter]
    """Its own, as `LAYER/NAME`, so that no other's is shared by name."""

    @classmethod
    def of(cls, name: str, pack: PackSource, company: FactsFile) -> "LayerFacts":
        source = pack.layers[name]
        file, company_file = source.folder / FACTS_FILE, pack.folder / FACTS_FILE
        for table in _tables_in(parse_toml(source.files.get(FACTS_FILE, ""), file)):
            if table not in TABLES:
                raise FileError(file, f"[{table}] is the company's to set", advice=ONLY_THESE)
        own = _tables_of(FactsFile.of(source))
        added: JsonObject = {}
        theirs = dict(_lists_in(_tables_of(company)))
        for key in company.layers[name].may_add:
            if key not in theirs:
                problem = f"layers.{name}.may_add names {key!r}, which is not one of the company's lists"
                raise FileError(company_file, problem, advice=did_you_mean(key, theirs))
        for key, entries in _lists_in(own):
            if key in company.layers[name].may_add:
                _check_additions(key, entries, source)
                added = _merged(added, _only(own, key))
        counters = {f"{name}/{key}": counter for key, counter in own["counters"].items()}
        if shared := counters.keys() & company.counters.keys():
            raise FileError(company_file, f"the counter {min(shared)!r} is the layer's", advice="rename this one")
        return cls(joined(company, [own]), added, counters)


def joined(company: FactsFile, additions: Iterable[JsonObject]) -> FactsFile:
    """The company's facts with more entries. What they leave alone is shared, and need not be worked out again."""
    added: JsonObject = reduce(_merged, additions, {})
    tables = _merged(_tables_of(company), added)
    tables["time"] = type(company.time).model_construct(zone=company.time.zone, windows=tables.pop("time.windows"))
    fields = {name: getattr(company, name) for name in FactsFile.model_fields}
    facts = type(company).model_construct(**fields | tables)
    known = vars(facts)  # where its cached properties are kept
    known["all_detectors"], known["command_classes"] = company.all_detectors, company.command_classes
    if added.get("commands"):
        known["command_classes"] = _GainedClasses(facts.commands, added["commands"], company.command_classes)
    if not added.get("paths"):
        known["path_classes"] = company.path_classes
    return facts


class _GainedClasses(CommandClasses):
    """A class that a command gains takes none away but `unclassified`: a script that is opaque stays so."""

    def __init__(self, classes: dict[str, list[str]], added: dict[str, list[str]], before: CommandClasses) -> None:
        super().__init__(classes)
        self._added, self._before = CommandClasses(added), before

    def of(self, script: Script, spelt_out: Iterable[Command] = ()) -> tuple[list[str], list[str], list[str]]:
        spelt_out = list(spelt_out)
        classes, doubts, unclassified = self._before.of(script, spelt_out)
        if {UNCLASSIFIED, OPAQUE}.issuperset(self._added.of(script, spelt_out)[0]):
            return classes, doubts, unclassified
        gained, _, unclassified = super().of(script, spelt_out)
        return sorted({*classes} - {UNCLASSIFIED} | {*gained}), doubts, unclassified


def _tables_in(document: JsonObject) -> Iterator[str]:
    for name, table in document.items():
        yield from [f"time.{key}" for key in table] if name == "time" and isinstance(table, dict) else [name]


def _tables_of(facts: FactsFile) -> JsonObject:
    return {table: reduce(getattr, table.split("."), facts) for table in TABLES}


def _lists_in(tables: JsonObject, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, value in tables.items():
        if isinstance(value, dict):
            yield from _lists_in(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, value


def _only(tables: JsonObject, key: str) -> JsonObject:
    """The tables cut down to one list. A name with a dot in it is no way into a table."""
    for name, value in tables.items():
        if name == key and isinstance(value, list):
            return {name: value}
        is_on_the_way = isinstance(value, dict) and key.startswith(f"{name}.")
        if is_on_the_way and (inner := _only(value, key.removeprefix(f"{name}."))):
            return {name: inner}
    return {}


def _merged(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {name: _merged(below.get(name), value) for name, value in above.items()} if above else below
    if isinstance(below, list) and isinstance(above, list):
        return below + [entry for entry in above if entry not in below]
    return above


def _check_additions(key: str, entries: list[Any], source: PackSource) -> None:
    file, is_command = source.folder / FACTS_FILE, key.startswith("commands.")
    for entry in (entry for entry in entries if isinstance(entry, str)):
        words = entry.split() if is_command else [entry]
        if any(word.startswith("!") for word in words):
            raise FileError(file, f"{key} joins the company's list, where `!` is refused: {entry!r}")
        if is_command and WILDCARD.search(words[0]):
            raise FileError(file, f"{key} joins the company's list, so {entry!r} must name its program literally")
