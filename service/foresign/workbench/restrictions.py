"""A pack's deny, approval and redact rules, as they were written, without the rules that allow."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

from foresign.model.decision import Effect
from foresign.model.pack_source import PackSource
from foresign.policy.parsed import ParsedPack, parse_pack
from foresign.policy.rego.modules import Modules
from foresign.policy.rego.reader import DECIDING_PACKAGE, Module, tokens_of
from foresign.policy.rules import RESTRICTING

# A rule such as `deny if not allow` must go on reading the old `allow`, which must itself allow nothing.
FORMER_ALLOW = "permitted_before_the_draft"
OWN_ALLOW = re.compile(r"(?:^|(?<=\bforesign\.))allow\b")
OWN_ALLOW_FROM_OUTSIDE = re.compile(r"(?<=\bforesign\.)allow\b")


@dataclass(frozen=True)
class _Passage:
    """The rules that start on one line, with the comments above them. The top of a file defines no name."""

    file: str
    names: frozenset[str]
    text: str


def restrictions_of(source: PackSource) -> dict[str, str]:
    """Text by file name. A file that has no such rule, nor anything that one uses, is left out."""
    pack = parse_pack(source)
    in_cedar: dict[str, list[str]] = defaultdict(list)
    for rule in pack.cedar:
        if rule.match.effect is not Effect.ALLOW:
            in_cedar[rule.statement.file.relative_to(source.folder).as_posix()].append(rule.statement.text)
    return {name: "\n\n".join(rules) + "\n" for name, rules in in_cedar.items()} | _in_rego(pack.rego)


def only_gains_restrictions(before: ParsedPack, after: ParsedPack) -> bool:
    """Whether every rule of a layer stays as it was, and no new one could keep an old one from matching."""
    if not {rule.statement.text for rule in before.cedar} <= {rule.statement.text for rule in after.cedar}:
        return False
    if before.rego.files == after.rego.files or not before.rego.files:
        return True
    then, now = _trimmed_passages(before.rego), _trimmed_passages(after.rego)
    after_their_names = (token for passage in now for token in list(tokens_of(passage.text))[1:])
    reads_a_decision = any(token.text.partition(".")[0] in RESTRICTING for token in after_their_names)
    if reads_a_decision or after.rego.paths_into("data") or after.rego.defined != after.rego.sets:
        return False
    new_rules = (passage for passage in now - then if passage.names)
    return then <= now and all(rule.names <= RESTRICTING and "import" not in _words_in(rule.text) for rule in new_rules)


def _trimmed_passages(modules: Modules) -> set[_Passage]:
    passages = (passage for name, module in modules.by_name.items() for passage in _passages_of(name, module))
    return {replace(passage, text=passage.text.strip()) for passage in passages}


def _in_rego(modules: Modules) -> dict[str, str]:
    libraries, passages = {}, list[_Passage]()
    for name, module in modules.by_name.items():
        if module.package == DECIDING_PACKAGE:
            passages += _passages_of(name, module)
        else:  # kept whole, as a rule may reach into another package by a computed name
            libraries[name] = OWN_ALLOW_FROM_OUTSIDE.sub(FORMER_ALLOW, module.text)
    if not any(passage.names & RESTRICTING for passage in passages):
        return {}
    kept = _needed(passages, "\n".join(libraries.values()))
    with_rules = {passage.file for passage in kept if passage.names}
    texts = {name: "\n".join(passage.text for passage in kept if passage.file == name) for name in with_rules}
    return libraries | {name: text.rstrip() + "\n" for name, text in texts.items()}


def _with_former_allow(text: str) -> str:
    for token in reversed(list(tokens_of(text))):
        if token.kind == "name" and OWN_ALLOW.search(token.text):
            text = text[: token.start] + OWN_ALLOW.sub(FORMER_ALLOW, token.text) + text[token.start + len(token.text) :]
    return text


def _passages_of(file: str, module: Module) -> list[_Passage]:
    lines = _with_former_allow(module.text).split("\n")
    names_from: dict[int, set[str]] = {0: set()}
    for rule in module.definitions:
        start = rule.line - 1
        while start > 0 and lines[start - 1].startswith("#"):
            start -= 1
        names_from.setdefault(start, set()).add(FORMER_ALLOW if rule.name == Effect.ALLOW else rule.name)
    bounds = pairwise([*sorted(names_from), len(lines)])
    return [_Passage(file, frozenset(names_from[start]), "\n".join(lines[start:end])) for start, end in bounds]


def _needed(passages: list[_Passage], libraries: str) -> list[_Passage]:
    """Those that restrict, and every one whose name the needed text spells."""
    wanted = RESTRICTING | _words_in(libraries)
    while True:
        kept = [passage for passage in passages if not passage.names or passage.names & wanted]
        spelt = wanted.union(*(_words_in(passage.text) for passage in kept))
        if spelt == wanted:
            return kept
        wanted = spelt


def _words_in(code: str) -> frozenset[str]:
    return frozenset(word for token in tokens_of(code) for word in re.findall(r"\w+", token.text))
