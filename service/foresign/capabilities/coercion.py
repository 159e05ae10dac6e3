"""Converting values that a schema refuses, such as "5" for an integer, where they have just one reading."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

from foresign.model.shape import Shape
from foresign.model.text import JsonObject

KINDS = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def converted(value: Any, shape: Shape) -> Any:
    if not shape.schemas:
        return value
    if not _fits(value, shape):
        value = next((it for it in _readings(value) if _fits(it, shape)), value)
    if isinstance(value, list):
        return [converted(item, shape.item(position)) for position, item in enumerate(value)]
    if isinstance(value, dict):
        return {
            name: converted(member, shape.member(name))
            for name, member in value.items()
            if member is not None or name in shape.required or _fits(None, shape.member(name))  # else it means "none"
        }
    return value


def _fits(value: Any, shape: Shape) -> bool:
    return not shape.types or not shape.types.isdisjoint(KINDS[type(value)])


def _readings(value: Any) -> list[Any]:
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
