"""What a JSON Schema makes certain. A keyword that is not read here only leaves more calls to consider."""

import re
from collections.abc import Iterator
from typing import Any

from foresign.model.shape import KINDS, Shape
from foresign.model.text import to_json

TYPES = frozenset({"null", "boolean", "string", "integer", "number", "array", "object"})
MAX_DEPTH = 12


class Schemas:
    def __init__(self, root: Any) -> None:
        self._shape = Shape(root, [])
        self._knows_const = "draft-04" not in str(root.get("$schema"))
        # Below one of these, a reference starts somewhere other than the root.
        own_id = '"$id":"' if self._knows_const else '"id":"'
        self._follows_references = not any(own_id in to_json(part) for part in root.values())

    def conjuncts(self, schema: Any, depth: int = 0) -> Iterator[Any]:
        """Schemas that a value must fit, all of them. Some drafts ignore whatever stands beside a reference."""
        if schema is False:
            yield {"type": []}
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return
        if "$ref" in schema:
            if self._follows_references:
                yield from self.conjuncts(self._shape.follow(schema["$ref"]), depth + 1)
            return
        yield schema
        for part in schema.get("allOf", ()):
            yield from self.conjuncts(part, depth + 1)

    def choices(self, schema: dict[str, Any]) -> list[list[Any]]:
        """Lists of schemas, of each of which a value must fit at least one."""
        return [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]

    def values(self, schema: dict[str, Any]) -> list[Any] | None:
        return [schema["const"]] if "const" in schema and self._knows_const else schema.get("enum")

    def own_types(self, schema: dict[str, Any]) -> frozenset[str]:
        written = schema.get("type", TYPES)
        named = frozenset([written] if isinstance(written, str) else written)
        return named | {"integer"} if "number" in named else named

    def types(self, schema: Any, depth: int = 0) -> frozenset[str]:
        found = TYPES
        for part in self.conjuncts(schema, depth):
            found &= self.own_types(part)
            if (values := self.values(part)) is not None:
                held_as = {type(value) for value in values}
                held_as |= {int} if float in held_as else set()
                found &= {name for kind in held_as for name in KINDS[kind]}
            for choice in self.choices(part):
                found &= frozenset().union(*(self.types(option, depth + 1) for option in choice))
        return found

    def may_spell_json(self, schema: Any) -> bool:
        listed = (values for part in self.conjuncts(schema, 1) if (values := self.values(part)) is not None)
        return "string" in self.types(schema, 1) and all(
            any(isinstance(value, str) and re.search(r"[\[{]|null", value) for value in values) for values in listed
        )

    def member(self, schema: dict[str, Any], name: str) -> Any:
        if name in schema.get("properties", {}):
            return schema["properties"][name]
        return True if "patternProperties" in schema else schema.get("additionalProperties", True)

    def item(self, schema: dict[str, Any]) -> Any:
        return True if "prefixItems" in schema or isinstance(items := schema.get("items", True), list) else items
