"""JSON as Cedar values.

Cedar has no floats and no null, and it reads some object keys as instructions. So nothing from a call reaches
it unencoded, and what it cannot hold exactly becomes an opaque entity that no comparison accepts.
"""

from decimal import Decimal
from typing import Any

from foresign.model.shape import Shape
from foresign.model.text import JsonObject

LONG_RANGE = range(-(2**63), 2**63)
DECIMAL_PLACES = 4
ESCAPE_KEYS = frozenset({"__entity", "__extn", "__expr"})
OPAQUE = {"__entity": {"type": "Opaque", "id": "a number that Cedar cannot hold exactly"}}


UNTYPED = Shape({})


def encode(value: Any, shape: Shape | None = UNTYPED) -> Any:
    """With no shape the value is the policy author's own, and `1000.0` stays the decimal that they wrote."""
    if isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        return {
            f"escaped:{name}" if name in ESCAPE_KEYS else name: encode(item, shape and shape.member(name))
            for name, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [encode(item, shape and shape.item(at)) for at, item in enumerate(value) if item is not None]
    is_decimal = isinstance(value, float) if shape is None else "number" in shape.types or value != int(value)
    if is_decimal:
        return encode_decimal(Decimal(repr(value)))
    whole = int(Decimal(repr(value)))
    return whole if whole in LONG_RANGE else OPAQUE


def encode_decimal(number: Decimal) -> JsonObject:
    numerator, denominator = number.as_integer_ratio()
    scaled, remainder = divmod(numerator * 10**DECIMAL_PLACES, denominator)
    if remainder or scaled not in LONG_RANGE:
        return OPAQUE
    return {"__extn": {"fn": "decimal", "arg": f"{number:.{DECIMAL_PLACES}f}"}}
