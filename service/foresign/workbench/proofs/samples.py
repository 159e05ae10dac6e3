"""Plain values for the parts of an example that no rule reads. The real schema has the last word on them."""

import math
import random
import re
from collections.abc import Container
from contextlib import suppress
from itertools import islice
from typing import Any

import re2
from rstr.xeger import Xeger

from foresign.facts.files.globs import OPTIONS
from foresign.model.shape import Shape
from foresign.model.text import JsonObject

MAX_DEPTH = 8
MAX_SIZE = 1000
MAX_SAMPLES = 5
MAX_SPLICES = 100


def choices_in(shape: Shape) -> list[Any]:
    listed = ([schema["const"]] if "const" in schema else schema.get("enum", ()) for schema in shape.schemas)
    return [choice for choices in listed for choice in choices]


def value_for(shape: Shape, depth: int = 0) -> Any:
    if choices := choices_in(shape):
        return choices[0]
    if "string" in shape.types or not (shape.types or shape.property_names):
        return text_for(shape)
    if shape.types & {"integer", "number"}:
        return _number_for(shape)
    if "boolean" in shape.types:
        return False
    if depth > MAX_DEPTH or "null" in shape.types:
        return None
    if "array" in shape.types:
        return [value_for(shape.item(at), depth + 1) for at in range(min(int(_keyword(shape, "minItems", 0)), 10))]
    return members_for(shape, (), depth + 1)


def members_for(shape: Shape, besides: Container[str], depth: int = 0) -> JsonObject:
    return {name: value_for(shape.member(name), depth) for name in sorted(shape.required) if name not in besides}


def text_for(shape: Shape) -> str:
    for choice in choices_in(shape):
        if isinstance(choice, str):
            return choice
    plain = "x" * min(max(1, int(_keyword(shape, "minLength", 1))), MAX_SIZE)
    return min(_matching(shape), key=lambda text: (len(text) < len(plain), len(text)), default=plain)


def _matching(shape: Shape) -> list[str]:
    with suppress(re.error, LookupError, ValueError):
        if (pattern := _keyword(shape, "pattern", "")) and not re.search(r"\d{4}\}", pattern):
            maker = Xeger(random.Random(0))  # noqa: S311
            return list(filter(str.isprintable, (maker.xeger(pattern) for _ in range(20))))
    return []


def fitted_around(text: str, shape: Shape) -> list[str]:
    """If the text misses the schema's pattern: texts that hold it and do fit. The solver knows nothing of patterns."""
    with suppress(re2.error, UnicodeError):
        samples, pattern = _matching(shape), re2.compile(_keyword(shape, "pattern", ""), OPTIONS)
        if samples and not pattern.search(text):
            spliced = (
                whole
                for sample in sorted(samples, key=len)[:MAX_SAMPLES]
                for at in range(min(len(sample), 64) + 1)
                for whole in (text + sample[at:], sample[:at] + text, sample[:at] + text + sample[at + len(text) :])
            )
            return list(islice(filter(pattern.search, dict.fromkeys(spliced)), MAX_SPLICES))
    return []


def beyond_cedar(shape: Shape) -> float:
    """A number that is too fine for a decimal, or too large for a whole one."""
    if shape.types & {"integer", "number"} == {"integer"}:
        return -(2**64) if _keyword(shape, "maximum", None) is not None else 2**64
    return _number_for(shape) + (-0.00001 if _number_for(shape) == _keyword(shape, "maximum", None) else 0.00001)


def _number_for(shape: Shape) -> float:
    low = max(_keyword(shape, "minimum", -math.inf), _keyword(shape, "exclusiveMinimum", -math.inf) + 1)
    high = min(_keyword(shape, "maximum", math.inf), _keyword(shape, "exclusiveMaximum", math.inf) - 1)
    number: float = min(max(low, _keyword(shape, "multipleOf", 1)), high)
    return number


def _keyword(shape: Shape, keyword: str, otherwise: Any) -> Any:
    wanted = str if isinstance(otherwise, str) else int | float
    return next((schema[keyword] for schema in shape.schemas if isinstance(schema.get(keyword), wanted)), otherwise)
