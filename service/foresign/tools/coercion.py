"""Converting values that a schema refuses, such as "5" for an integer, where they have just one meaning."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

from foresign.model.shape import KINDS, Shape
from foresign.model.text import JsonObject

NARROWS = frozenset({"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"})


def converted(value: Any, shape: Shape, *, is_top: bool = True) -> Any:
    if not shape.schemas:
        return value
    if not _fits(value, shape):
        value = next((option for option in _conversions(value) if _fits(option, shape)), value)
    if isinstance(value, list):
        return [converted(item, shape.item(position), is_top=False) for position, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    always = {
        name for schema in shape.schemas[:1] if isinstance(schema.get("required"), list) for name in schema["required"]
    }
    defaults = {name: shape.member(name).defaults for name in sorted(always - value.keys())}
    missing = {name: values[0] for name, values in defaults.items() if len(values) == 1}
    return missing | {
        name: converted(member, shape.member(name), is_top=False)
        for name, member in value.items()
        if member is not None or not _null_leaves_out(name, shape, is_top)
    }


def _null_leaves_out(name: str, shape: Shape, is_top: bool) -> bool:
    """Deeper down, as in a filter, null may be a value. It is none only where the schema's own default is null."""
    member, is_optional = shape.member(name), name in shape.property_names and name not in shape.required
    return is_optional and not _fits(None, member) and (is_top or member.defaults == [None])


def _fits(value: Any, shape: Shape) -> bool:
    """Whether any branch of the schema may take a value of this kind."""
    listed = [allowed for schema in shape.schemas for allowed in _listed_in(schema)]
    branches = [branch for schema in shape.schemas for key in ("anyOf", "oneOf") for branch in schema.get(key) or ()]
    is_open = any(branch is True or (isinstance(branch, dict) and NARROWS.isdisjoint(branch)) for branch in branches)
    kinds = shape.types.union(*(KINDS[type(allowed)] for allowed in listed))
    return not kinds or (is_open and "type" not in shape.schemas[0]) or not kinds.isdisjoint(KINDS[type(value)])


def _listed_in(schema: JsonObject) -> list[Any]:
    values = schema["enum"] if isinstance(schema.get("enum"), list) and "type" not in schema else []
    return [*values, *([schema["const"]] if "const" in schema else []), *[None] * (schema.get("nullable") is True)]


def _conversions(value: Any) -> list[Any]:
    if type(value) is int:
        return [str(value)]
    if isinstance(value, str):
        with suppress(ValueError, ArithmeticError, RecursionError):
            text = value.lower() if value in ("True", "False") else value
            spelt = json.loads(text, parse_float=_unrounded, parse_constant=_unrounded, object_pairs_hook=_unrepeated)
            return [spelt, int(spelt)] if isinstance(spelt, float) and spelt == int(spelt) == Decimal(text) else [spelt]
    return []


def _unrounded(text: str) -> float:
    if not Decimal(text).is_finite() or Decimal(text) != Decimal(repr(float(text))):
        raise ValueError("it would be rounded")
    return float(text)


def _unrepeated(pairs: list[tuple[str, Any]]) -> JsonObject:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a name is repeated")
    return members
