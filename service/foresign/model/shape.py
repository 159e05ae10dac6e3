"""Walking a JSON Schema beside a value."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from jsonpointer import JsonPointerException, resolve_pointer

from foresign.model.text import JsonObject

TYPE_NAMES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
"""JSON Schema's names for types, by what servers write for them."""
KINDS = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class Shape:
    """What a JSON Schema says about one position in the arguments, with its references and branches followed."""

    def __init__(self, root: JsonObject, schemas: list[Any] | None = None) -> None:
        self._root = root
        self.schemas = list(self._flatten([root] if schemas is None else schemas))
        self.types = {
            TYPE_NAMES.get(name.lower(), name)
            for schema in self.schemas
            for name in _as_list(schema.get("type"))
            if isinstance(name, str)
        }
        self._children: dict[str | int | None, Shape] = {}
        self.property_names = {name: None for schema in self.schemas for name in _as_object(schema.get("properties"))}
        self._tuple_length = max((len(_tuple_items(schema)) for schema in self.schemas), default=0)

    @cached_property
    def names_by_fold(self) -> dict[str, str]:
        """For finding the declared name that a server which ignores letter case would take another for."""
        return {name.casefold(): name for name in self.property_names}

    @cached_property
    def required(self) -> set[str]:
        return {name for schema in self.schemas for name in _as_list(schema.get("required")) if isinstance(name, str)}

    @cached_property
    def defaults(self) -> list[Any]:
        return [schema["default"] for schema in self.schemas if "default" in schema]

    def member(self, name: str) -> "Shape":
        # Undeclared names share one shape, so that an agent cannot grow this cache.
        key = name if name in self.property_names else None
        if key not in self._children:
            parts = [part for schema in self.schemas for part in _member_of(schema, key)]
            self._children[key] = Shape(self._root, parts)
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
            pending += [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in _as_list(schema.get(keyword))]
            pending += [schema.get("then"), schema.get("else"), self.follow(schema.get("$ref"))]

    def follow(self, reference: object) -> Any:
        try:
            is_local = isinstance(reference, str) and reference.startswith("#")
            return resolve_pointer(self._root, unquote(str(reference)[1:])) if is_local else None
        except JsonPointerException:
            return None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _member_of(schema: JsonObject, name: str | None) -> list[Any]:
    if name in _as_object(schema.get("properties")):
        return [schema["properties"][name]]
    return [schema.get("additionalProperties"), *_as_object(schema.get("patternProperties")).values()]


def _tuple_items(schema: JsonObject) -> list[Any]:
    items = schema.get("prefixItems", schema.get("items"))
    return items if isinstance(items, list) else []


def _item_of(schema: JsonObject, position: int) -> Any:
    listed = _tuple_items(schema)
    return listed[position] if position < len(listed) else schema.get("items")
