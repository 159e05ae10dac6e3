"""A pack's deny, approval and redact rules, as they were written, without the rules that allow."""

import re
from dataclasses import dataclass
from itertools import pairwise

from foresign.config import PolicyConfig
from foresign.errors import FileError
from foresign.model.decision import Effect
from foresign.model.pack_source import PackSource
from foresign.model.text import JsonObject
from foresign.policy.cedar.parser import parse_rules
from foresign.policy.rego.binary import find_opa
from foresign.policy.rego.compiler import workspace
from foresign.policy.rego.modules import COMMENT_OR_STRING, without_comments
from foresign.policy.rego.syntax import name_of, package_of
from foresign.policy.rules import RULE_KINDS
from foresign.workbench.check.rego import parse

RESTRICTING = frozenset(RULE_KINDS) - {Effect.ALLOW.value}
# A rule such as `deny if not allow` must go on reading the old `allow`, which must itself allow nothing.
FORMER_ALLOW = "permitted_before_the_draft"
OWN_ALLOW = re.compile(rf"{COMMENT_OR_STRING.pattern}|((?:(?<![.\w])|(?<=\bforesign\.))allow\b)")
OWN_ALLOW_FROM_OUTSIDE = re.compile(r"(?<=\bforesign\.)allow\b")


@dataclass(frozen=True)
class _Passage:
    """The rules that start on one line, with the comments above them. The top of a file defines no name."""

    file: str
    names: frozenset[str]
    text: str


async def restrictions_of(source: PackSource, config: PolicyConfig) -> dict[str, str]:
    """Text by file name. A file that has no such rule, nor anything that one uses, is left out."""
    return _in_cedar(source) | await _in_rego(source, config)


def _in_cedar(source: PackSource) -> dict[str, str]:
    files = {}
    for name, text in source.ending_in(".cedar").items():
        rules = parse_rules(text, source.folder, name)
        if kept := [rule.statement.text for rule in rules if rule.match.effect is not Effect.ALLOW]:
            files[name] = "\n\n".join(kept) + "\n"
    return files


async def _in_rego(source: PackSource, config: PolicyConfig) -> dict[str, str]:
    if not (files := source.ending_in(".rego")):
        return {}
    with workspace(find_opa(config.opa_binary), source.folder, files) as copy:
        trees = await parse(copy)
    libraries, passages = {}, list[_Passage]()
    for name, text in files.items():
        if not (tree := trees.get(str(source.folder / name))):
            raise FileError(source.folder / name, "this OPA cannot parse it, so its rules cannot be kept")
        if package_of(tree) == "foresign":
            passages += _passages_of(name, text, tree)
        else:  # kept whole, as a rule may reach into another package by a computed name
            libraries[name] = OWN_ALLOW_FROM_OUTSIDE.sub(FORMER_ALLOW, text)
    if not any(passage.names & RESTRICTING for passage in passages):
        return {}
    kept = _needed(passages, "\n".join(libraries.values()))
    with_rules = {passage.file for passage in kept if passage.names}
    texts = {name: "\n".join(passage.text for passage in kept if passage.file == name) for name in with_rules}
    return libraries | {name: text.rstrip() + "\n" for name, text in texts.items()}


def _passages_of(file: str, text: str, tree: JsonObject) -> list[_Passage]:
    lines = OWN_ALLOW.sub(lambda token: FORMER_ALLOW if token[1] else token[0], text).split("\n")
    names_from: dict[int, set[str]] = {0: set()}
    for rule in tree.get("rules", ()):
        start = rule["location"]["row"] - 1
        while start > 0 and lines[start - 1].startswith("#"):
            start -= 1
        names_from.setdefault(start, set()).add(FORMER_ALLOW if name_of(rule) == Effect.ALLOW else name_of(rule))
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
    return frozenset(re.findall(r"\w+", without_comments(code)))
