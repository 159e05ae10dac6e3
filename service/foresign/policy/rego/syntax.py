"""OPA's syntax trees, for what is inside a rule."""

import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from foresign.model.text import JsonObject
from foresign.policy.rego.compiler import Workspace
from foresign.policy.rego.modules import Modules
from foresign.policy.rego.reader import Reference


@dataclass(frozen=True)
class RuleTree:
    file: str
    package: str
    name: str
    id: str
    line: int
    imports: dict[str, Reference]
    node: JsonObject


async def rule_trees(modules: Modules, copy: Workspace) -> AsyncIterator[RuleTree]:
    """A module that does not parse has none."""
    for (name, file), module in zip(copy.originals.items(), modules.by_name.values(), strict=True):
        done = await copy.run("parse", "--format", "json", "--json-include", "locations,-comments", name)
        tree = json.loads(done.stdout) if done.returncode == 0 else {}
        imports = {}
        for imported in tree.get("imports", ()):
            path = reference_of(imported["path"]) or ("",)
            imports[imported.get("alias") or path[-1]] = path
        for node in tree.get("rules", ()):
            rule, line = node["head"]["ref"][0]["value"], node["location"]["row"]
            written = module.definition_at(line)
            yield RuleTree(str(file), module.package, rule, written.id if written else rule, line, imports, node)


def reference_of(term: Any) -> Reference | None:
    match term:
        case {"type": "var", "value": str(name)}:
            return (name,)
        case {"type": "ref", "value": [{"type": "var", "value": str(name)}, *keys]}:
            return name, *(key["value"] for key in takewhile(lambda key: key["type"] == "string", keys))
    return None


def references_in(node: Any) -> Iterator[tuple[Reference, Any]]:
    """Each reference with its term."""
    if reference := reference_of(node):
        yield reference, node
        node = node["value"][1:] if node["type"] == "ref" else None
    if isinstance(node, dict | list):
        for member in node.values() if isinstance(node, dict) else node:
            yield from references_in(member)
