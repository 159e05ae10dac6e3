"""Rego that would never be asked, or whose answer Foresign would refuse."""

from collections.abc import Iterator
from typing import Any

from foresign.errors import EngineError, did_you_mean
from foresign.model.decision import Effect
from foresign.model.text import JsonObject
from foresign.policy.rego.answers import read_member
from foresign.policy.rego.syntax import name_of, package_of, reference_of, references_in
from foresign.workbench.check.findings import Finding

EFFECTS = [effect.value for effect in Effect]


def faults(trees: dict[str, JsonObject]) -> Iterator[Finding]:
    rules = [(file, package_of(tree), rule) for file, tree in trees.items() for rule in tree.get("rules", ())]
    used = {name for _, _, rule in rules for path, _ in _references_of(rule) for name in path}
    used |= {
        name for tree in trees.values() for it in tree.get("imports", ()) for name in reference_of(it["path"]) or ()
    }
    roots = {package_of(tree).partition(".")[0] for tree in trees.values()}
    for file, package, rule in rules:
        name, line = name_of(rule), rule["location"]["row"]
        if package != "foresign":
            if name in EFFECTS and used.isdisjoint(package.split(".")):
                yield Finding(
                    file, line, f"nothing uses {name} in the package {package}", "only `package foresign` decides"
                )
        elif name in EFFECTS:
            yield from (Finding(file, line, *fault) for fault in _wrong_shapes(Effect(name), rule["head"]))
        elif name not in used and (advice := did_you_mean(name, EFFECTS)):
            yield Finding(file, line, f"nothing uses the rule {name!r}", advice)
        for path, term in _references_of(rule):
            if path[0] == "data" and path[1:] and path[1] not in roots:
                yield Finding(
                    file, term["location"]["row"], f"there is no data.{path[1]}", "[data] in facts.toml is input.data"
                )


def _references_of(rule: JsonObject) -> Iterator[tuple[tuple[str, ...], Any]]:
    return references_in({**rule, "head": {key: it for key, it in rule["head"].items() if key != "ref"}})


def _wrong_shapes(effect: Effect, head: JsonObject) -> Iterator[tuple[str, str | None]]:
    if len(head["ref"]) > 1:
        yield f"{effect}[...] makes an object, where a set is needed", f"write `{effect} contains ...`"
    elif head.get("value", {}).get("type") in ("string", "number", "null", "array", "object"):
        yield f"{effect} must be a set or a boolean", None
    elif head.get("key", {}).get("type") == "object":
        members = {key["value"]: it for key, it in head["key"]["value"] if key["type"] == "string"}
        # A value that is computed gets the benefit of the doubt.
        known = {
            key: it["value"] if it["type"] in ("string", "number") else 1 if key == "quorum" else "?"
            for key, it in members.items()
        }
        try:
            read_member(effect, known, frozenset())
        except EngineError as error:
            yield error.message, None
