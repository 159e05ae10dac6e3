"""Walking a JSON Schema beside a value."""

from collections.abc import Iterator
from typing import Any

from foresign.model.text import JsonObject


class Shape:
    """What a JSON Schema says about one position in the arguments, with its references and branches followed."""

    def __init__(self, root: JsonObject, schemas: list[Any] | None = None) -> None:
        self._root = root
        self.schemas = list(self._flatten([root] if schemas is None else schemas))
        self.types = {name for schema in self.schemas for name in _as_list(schema.get("type"))}
        self._children: dict[str | int | None, Shape] = {}
        self.property_names = {name: None for schema in self.schemas for name in schema.get("properties", ())}
        self._tuple_length = max((len(_tuple_items(schema)) for schema in self.schemas), default=0)

    def member(self, name: str) -> "Shape":
        # Undeclared names share one shape, so that an agent cannot grow this cache.
        key = name if name in self.property_names else None
        if key not in self._children:
            self._children[key] = Shape(self._root, [part for it in self.schemas for part in _member_of(it, key)])
        return self._children[key]

    def item(self, position: int) -> "Shape":
        key = min(position, self._tuple_length)
        if key not in self._children:
            self._children[key] = Shape(self._root, [_item_of(schema, key) for schema in self.schemas])
        return self._children[key]

    def _flatten(self, pending: list[Any]) -> Iterator[JsonObject]:
        seen = set()
        while pending:
            schema = pending.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield schema
            pending += [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema.get(keyword, ())]
            pending += [schema.get("then"), schema.get("else"), self._follow(schema.get("$ref"))]

    def _follow(self, reference: object) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        target: Any = self._root
        for token in reference.split("/")[1:]:
            if isinstance(target, list):
                target = {str(position): item for position, item in enumerate(target)}
            target = target.get(token.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _member_of(schema: JsonObject, name: str | None) -> list[Any]:
    if name in schema.get("properties", ()):
        return [schema["properties"][name]]
    return [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]


def _tuple_items(schema: JsonObject) -> list[Any]:
    items = schema.get("prefixItems", schema.get("items"))
    return items if isinstance(items, list) else []


def _item_of(schema: JsonObject, position: int) -> Any:
    listed = _tuple_items(schema)
    return listed[position] if position < len(listed) else schema.get("items")
