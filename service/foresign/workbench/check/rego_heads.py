"""Rego that would never be asked, or whose answer Foresign would refuse."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from foresign.errors import EngineError, did_you_mean
from foresign.facts.sensitive.scanner import CREDENTIAL, Detectors
from foresign.model.text import JsonObject
from foresign.policy.rego.answers import read_member
from foresign.policy.rego.modules import REDACT_ADVICE
from foresign.policy.rego.syntax import Reference, name_of, package_of, reference_of, references_in
from foresign.policy.rules import RULE_KINDS, Masking, RuleKind
from foresign.workbench.check.findings import Finding

EFFECTS = list(RULE_KINDS)
# What other users of OPA call the rule that decides.
DECIDING = ("decision", "violation", "violations", "result", "verdict", "response", "main", "permit", "forbid", "block")


def faults(trees: dict[str, JsonObject], detectors: Detectors) -> Iterator[Finding]:
    rules = [(file, package_of(tree), rule) for file, tree in trees.items() for rule in tree.get("rules", ())]
    reached = _reached(trees)
    roots = {package_of(tree).partition(".")[0] for tree in trees.values()}
    for file, package, rule in rules:
        name, line = name_of(rule), rule["location"]["row"]
        if package == "foresign" and name in EFFECTS:
            yield from (
                Finding(file, line, *fault) for fault in _wrong_shapes(RULE_KINDS[name], rule["head"], detectors)
            )
        elif (package, name) not in reached:
            yield from _unused(file, line, package, name, {it for it, _ in reached})
        for path, term in _references_of(rule):
            if path[0] == "data" and path[1:] and path[1] not in roots:
                yield Finding(
                    file, term["location"]["row"], f"there is no data.{path[1]}", "[data] in facts.toml is input.data"
                )


def _unused(file: str, line: int, package: str, name: str, used_packages: set[str]) -> Iterator[Finding]:
    if package != "foresign" and package in used_packages:
        return  # a library has more than any one pack needs
    seems_to_decide = name in DECIDING or did_you_mean(name, EFFECTS)
    if package == "foresign":
        problem, advice = (
            f"nothing uses the rule {name!r}",
            did_you_mean(name, EFFECTS) or f"only {', '.join(EFFECTS)} decide",
        )
    else:
        problem, advice = f"nothing uses {name} in the package {package}", "only `package foresign` decides"
    yield Finding(file, line, problem, advice, severity="error" if seems_to_decide else "warning")


def _reached(trees: dict[str, JsonObject]) -> set[tuple[str, str]]:
    """The rules, by package and name, that a decision can depend on."""
    reads: dict[tuple[str, str], set[Reference]] = defaultdict(set)
    for tree in trees.values():
        package = package_of(tree)
        imported = ((it.get("alias"), reference_of(it["path"]) or ("",)) for it in tree.get("imports", ()))
        starts = {"data": ("data",), **{alias or path[-1]: path for alias, path in imported}}
        for rule in tree.get("rules", ()):
            reads[package, name_of(rule)] |= {
                (*starts.get(path[0], ("data", *package.split("."), path[0])), *path[1:])
                for path, _ in _references_of(rule)
            }
    places = {key: ("data", *key[0].split("."), key[1]) for key in reads}
    reached: set[tuple[str, str]] = set()
    found = {("foresign", effect) for effect in EFFECTS}
    while found:
        reached |= found
        paths = {path for key in found for path in reads.get(key, ())}
        found = {
            key for key, it in places.items() if any(it[: len(path)] == path[: len(it)] for path in paths)
        } - reached
    return reached


STAND_INS = {"quorum": 1, "grant": "1h", "grant_any": ["*"], "owner_may_approve": True}


def _references_of(rule: JsonObject) -> Iterator[tuple[tuple[str, ...], Any]]:
    return references_in({**rule, "head": {key: it for key, it in rule["head"].items() if key != "ref"}})


def _wrong_shapes(effect: RuleKind, head: JsonObject, detectors: Detectors) -> Iterator[tuple[str, str | None]]:
    if len(head["ref"]) > 1:
        yield f"{effect}[...] makes an object, where a set is needed", f"write `{effect} contains ...`"
    elif head.get("value", {}).get("type") in ("string", "number", "null", "array", "object"):
        yield f"{effect} must be a set or a boolean", None
    elif effect is Masking.REDACT and (
        head.get("key", {}).get("type") == "string" or head.get("value", {}).get("type") == "boolean"
    ):
        yield "redact must name its classes", REDACT_ADVICE
    elif head.get("key", {}).get("type") == "object":
        members = {key["value"]: it for key, it in head["key"]["value"] if key["type"] == "string"}
        # A value that is computed gets the benefit of the doubt.
        known = {
            key: it["value"] if it["type"] in ("string", "number", "boolean") else STAND_INS.get(key, "?")
            for key, it in members.items()
        }
        if (classes := members.get("classes")) and classes["type"] != "string":
            listed = classes["value"] if classes["type"] in ("array", "set") else [{"type": "var"}]
            known["classes"] = [it["value"] if it["type"] == "string" else CREDENTIAL for it in listed]
        try:
            detectors.check(read_member(effect, known, frozenset()).classes)
        except (EngineError, ValueError) as error:
            yield str(error), None
