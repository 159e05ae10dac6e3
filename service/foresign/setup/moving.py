"""Telling a user's edits from what was shipped, in a pack that was copied whole and has no base."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from foresign.errors import FileError
from foresign.facts.base_facts import WITHOUT, Table, leaves_of, written_facts
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.model.text import digest_of
from foresign.policy.base import Passage, passages_of
from foresign.policy.rego.reader import DECIDING_PACKAGE, read_module, tokens_of
from foresign.policy.source import is_rego_test
from foresign.setup.project import PACKS, Engine, shipped_pack
from foresign.support.toml_text import updated_toml
from foresign.workbench.cases import Case, as_yaml, cases_of

EARLIER = Path(__file__).with_name("earlier_packs.json")


@dataclass(frozen=True)
class Shipped:
    """Enough of a shipped pack to recognise its parts. EARLIER holds one for each copy that `init` once wrote."""

    name: str
    engine: str
    rules: dict[str, str]
    helpers: dict[str, str]
    facts: Table
    cases: list[str]

    @classmethod
    def of(cls, name: str, engine: str, source: PackSource) -> "Shipped":
        passages, cases = passages_of(source), [_digest_of(case) for _, case in cases_of(source)]
        rules, helpers = digests_of(passages, of_rules=True), digests_of(passages, of_rules=False)
        return cls(name, engine, rules, helpers, written_facts(source), cases)


def digests_of(passages: Iterable[Passage], *, of_rules: bool) -> dict[str, str]:
    found = defaultdict(list)
    for passage in passages:
        if passage.is_rule == of_rules:
            found[passage.name].append(passage.digest)
    return {name: " ".join(sorted(digests)) for name, digests in found.items()}


def _digest_of(case: Case) -> str:
    return digest_of(case.model_dump(mode="json", exclude_unset=True)).removeprefix("sha256:")[:16]


def origin_of(source: PackSource) -> Shipped:
    """The shipped pack that it is most like. Of equals, the earliest, so that no newer rule passes for deleted."""
    stored = json.loads(EARLIER.read_text(encoding="utf-8"))
    known = [Shipped(engine=engine, **pack["common"], **pack[engine]) for pack in stored for engine in Engine]
    known += [Shipped.of(name, engine, shipped_pack(name, engine)) for name in PACKS for engine in Engine]
    mine = _traits_of(Shipped.of("", "", source))
    related = [shipped for shipped in known if not mine.isdisjoint(shipped.rules.items())]
    if not related:
        advice = "it works as it is; to build on a base, run `foresign init` elsewhere and copy your files there"
        if source.own.ending_in(".cedar") and source.own.ending_in(".rego"):
            advice = "if it holds a shipped pack in both languages, delete one of the two"
        raise FileError(source.folder, "has no base, and is like no shipped pack", advice=advice)
    return min(related, key=lambda shipped: len(mine ^ _traits_of(shipped)))


def _traits_of(pack: Shipped) -> set[object]:
    return {*pack.rules, *pack.rules.items(), *pack.helpers.items(), *pack.cases, *entries_of(pack.facts)}


def entries_of(facts: Table) -> list[str]:
    return [
        f"{'.'.join(path)}: {entry}"
        for path, value in leaves_of(facts)
        for entry in (value if isinstance(value, list) else [value])
    ]


class Move:
    """`texts` are the user's own files over the installed base, and `notes` say what became of each edit."""

    def __init__(self, source: PackSource, old: Shipped) -> None:
        self._source, self._old = source, old
        self._installed = shipped_pack(old.name, Engine(old.engine))
        self._new = Shipped.of(old.name, old.engine, self._installed)
        self.texts = {**source.files, **source.cases}
        self.notes: list[str] = []
        self._move_facts(self._move_rules())
        self._move_cases()

    def _move_rules(self) -> list[str]:
        """Return the rules of the new base that the user deleted, or has a version of."""
        old, new, passages = self._old, self._new, passages_of(self._source.own)
        rules, helpers = digests_of(passages, of_rules=True), digests_of(passages, of_rules=False)
        edited = {name for name in helpers if helpers[name] != old.helpers.get(name)}
        kept = {part for part in passages if part.is_rule and rules[part.name] != old.rules.get(part.name)}
        kept |= {part for part in passages if not part.is_rule and part.name in edited}
        while more := {part for part in passages if _names_in(part) & edited} - kept:  # an edit reaches its users
            edited |= {part.name for part in more if not part.is_rule}
            kept |= more | {part for part in passages if not part.is_rule and part.name in edited}
        outdated = [part for part in passages if not part.is_rule and helpers[part.name] != new.helpers.get(part.name)]
        while more := {part for part in outdated if any(part.name in _names_in(user) for user in kept)} - kept:
            kept |= more
        renamed = {part.name for part in kept if not part.is_rule and part.name in new.helpers}
        for file in dict.fromkeys(part.file for part in passages):
            in_file = [part for part in passages if part.file == file]
            if kept.isdisjoint(in_file):
                del self.texts[file]
            else:
                self.texts[file] = _cut(self.texts[file], [part for part in in_file if part not in kept])
        for file, text in self.texts.items():
            if file.lower().endswith(".rego") and file in {**self._source.own.files, **self._source.own.cases}:
                self.texts[file] = _with_own_names(text, renamed)
        own = {part.name: part.file for part in passages if part in kept and part.is_rule}
        replaced = [name for name in new.rules if name in own]
        deleted = [name for name in new.rules if name in old.rules and name not in rules]
        self.notes += [f"Your rule {name}, in {own[name]}, stands in for the base's." for name in replaced]
        self.notes += [f"The rule {name}, which you deleted, is under [without]." for name in deleted]
        self.notes += [f"Your helper {name} is now own_{name}, as the base has one too." for name in sorted(renamed)]
        return replaced + deleted

    def _move_facts(self, unwanted_rules: list[str]) -> None:
        mine = written_facts(self._source)
        now, old, new = (dict(leaves_of(facts)) for facts in (mine, self._old.facts, self._new.facts))
        own: Table = {key: {} for key, value in mine.items() if value == {}}
        for path, value in now.items():
            if isinstance(value, list) and isinstance(old.get(path), list):
                if (added := [entry for entry in value if entry not in old[path]]) or path[0] == "tags":
                    _put(own, path, added)
            elif value != old.get(path):
                _put(own, path, value)
        if unwanted_rules:
            _put(own, (WITHOUT, "rules"), unwanted_rules)
        for path, value in old.items():
            if isinstance(value, list) and isinstance(left := now.get(path, []), list):
                if deleted := [entry for entry in value if entry not in left and entry in new.get(path, [])]:
                    _put(own, (WITHOUT, *path), deleted)
            elif path in new and path not in now:
                self.notes.append(f"Not placed: you deleted {'.'.join(path)}, and the base's value now applies.")
        text = _less_comments_of(self._installed.files[FACTS_FILE], self.texts.get(FACTS_FILE, ""))
        self.texts[FACTS_FILE] = updated_toml(text, own).strip() + "\n"
        if not self.texts[FACTS_FILE].strip():
            del self.texts[FACTS_FILE]

    def _move_cases(self) -> None:
        for file, text in self._source.own.cases.items():
            if is_rego_test(file):
                continue
            cases = [case for _, case in cases_of(replace(self._source, files={}, cases={file: text}))]
            own = [case for case in cases if _digest_of(case) not in self._old.cases]
            if cases and not own:
                del self.texts[file]
            elif own != cases:
                self.texts[file] = as_yaml(case.model_dump(mode="json", exclude_unset=True) for case in own)


def _put(table: Table, path: tuple[str, ...], value: object) -> None:
    for key in path[:-1]:
        table = table.setdefault(key, {})
    table[path[-1]] = value


def _less_comments_of(shipped: str, text: str) -> str:
    """They describe entries that are now in the base, and would seem to describe the user's."""
    comments = {line for line in shipped.splitlines() if line.lstrip().startswith("#")}
    return "".join(line for line in text.splitlines(keepends=True) if line.rstrip() not in comments)


def _names_in(passage: Passage) -> set[str]:
    tokens = tokens_of(passage.text) if passage.file.lower().endswith(".rego") else ()
    return {token.text.removeprefix("data.foresign.").partition(".")[0] for token in tokens if token.kind == "name"}


def _cut(text: str, passages: list[Passage]) -> str:
    """Each goes with the comment right above it. It is found by its line, as a comment may hold a copy."""
    for passage in reversed(passages):
        start = text.index(passage.text, sum(len(line) + 1 for line in text.split("\n")[: passage.line - 1]))
        above = re.sub(r"(?m)(?:^(?:#|//).*\n)+\Z", "", text[:start])
        text = above + text[start + len(passage.text) :].lstrip("\n")
    return text.rstrip() + "\n"


def _with_own_names(text: str, names: set[str]) -> str:
    prefix = r"(?:data\.foresign\.)?" if read_module(text).package == DECIDING_PACKAGE else r"(?:data\.)?foresign\."
    for token in reversed(list(tokens_of(text))):
        if token.kind == "name" and (found := re.match(rf"{prefix}(\w+)", token.text)) and found[1] in names:
            start = token.start + found.start(1)
            text = f"{text[:start]}own_{text[start:]}"
    return text
