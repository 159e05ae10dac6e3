"""Reading OPA's syntax trees."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

Reference = tuple[str, ...]


def reference_of(term: Any) -> Reference | None:
    """A variable and the constant keys that follow it, such as ("input", "facts", "hosts")."""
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


def package_of(tree: Any) -> str:
    return ".".join(part["value"] for part in tree["package"]["path"][1:])


def name_of(rule: Any) -> str:
    return str(rule["head"]["ref"][0]["value"])
