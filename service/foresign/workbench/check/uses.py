"""What a rule reads, and what it compares that with, checked in the same way for both languages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from foresign.errors import ForesignError, did_you_mean
from foresign.model.capability import Capability
from foresign.model.shape import Shape
from foresign.model.text import JsonObject, to_json
from foresign.workbench.check.findings import Finding

ITEM = "[_]"
"""In a path: any item of a list, or any member of an object."""
TYPES_OF = {str: {"string"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"integer", "number"}}
DECIMAL_METHODS = {"<": "lessThan", "<=": "lessThanOrEqual", ">": "greaterThan", ">=": "greaterThanOrEqual"}


@dataclass(frozen=True)
class Use:
    path: tuple[str, ...]
    """Into the document, as Rego spells it."""
    line: int
    operator: str | None = None
    """A comparison, or `holds` for a list's member."""
    literal: Any = None
    other: tuple[str, ...] = ()
    """The part of the document that it is compared with, where that is no literal."""
    must_exist: bool = False
    """Whether a restricting rule stops matching when the value is absent."""


@dataclass(frozen=True)
class RuleUses:
    language: Literal["cedar", "rego"]
    file: str
    id: str
    uses: list[Use]
    capabilities: list[Capability]
    """Those that the rule can apply to."""


def is_open(shape: Shape) -> bool:
    """Whether members that its schema does not name are to be expected."""
    extras = [it.get("additionalProperties", it.get("patternProperties")) for it in shape.schemas]
    may_be_object = not shape.types or "object" in shape.types
    return may_be_object and (
        any(it not in (None, False) for it in extras) or not (shape.property_names or False in extras)
    )


def follow(shapes: list[Shape], path: tuple[str, ...]) -> list[Shape]:
    """The shapes at the end of a path: none if no schema goes that far. Raises for a name that cannot be there."""
    for name in path:
        if name == ITEM:
            items = [shape.item(0) for shape in shapes if "array" in shape.types]
            shapes = items + [shape.member(it) for shape in shapes if not is_open(shape) for it in shape.property_names]
            continue
        if not (declared := [shape.member(name) for shape in shapes if name in shape.property_names]):
            advice = did_you_mean(name, {known for shape in shapes for known in shape.property_names})
            if advice or (shapes and not any(map(is_open, shapes))):
                raise ForesignError(f"there is no {_title(shapes, 'argument')} {name!r}", advice=advice)
        shapes = declared
    return shapes


def _title(shapes: list[Shape], default: str) -> str:
    return next((it["x-kind"] for shape in shapes for it in shape.schemas if "x-kind" in it), default)


def check_uses(rule: RuleUses, document: Shape) -> Iterator[Finding]:
    def shapes_at(path: tuple[str, ...]) -> list[Shape]:
        if path[:1] == ("arguments",):
            return follow([it.shape for it in rule.capabilities], path[1:])
        return follow([document], path)

    for use in rule.uses:
        try:
            shapes = shapes_at(use.path)
            if use.other:
                _check_kinds(use, shapes, shapes_at(use.other))
            _check_literal(use, [it.item(0) for it in shapes] if use.operator == "holds" else shapes, rule.language)
        except ForesignError as error:
            yield Finding(rule.file, use.line, error.message, error.advice, rule.id)
            continue
        if use.must_exist and (lax := [it.name for it in rule.capabilities if _is_optional(it, use.path)]):
            message = (
                f"{'.'.join(use.path[1:])} is optional in {lax[0]}, and a call that leaves it out escapes this rule"
            )
            advice = "say what is safe in a helper rule, and match `not` that"
            yield Finding(rule.file, use.line, message, advice, rule.id, "warning")


def _check_kinds(use: Use, these: list[Shape], those: list[Shape]) -> None:
    """Rego orders values of different types without complaint: every number is less than every string."""
    name, other = (".".join(it).replace(f".{ITEM}", ITEM) for it in (use.path, use.other))
    kinds, others = (
        {"number" if it == "integer" else it for shape in side for it in shape.types} for side in (these, those)
    )
    if (
        use.operator in DECIMAL_METHODS
        and any(it.get("x-numeral") for shape in these for it in shape.schemas)
        and others != {"string"}
    ):
        raise ForesignError(
            f"{name} is a string, and is compared with {other}", advice="write the number without quotes"
        )
    if kinds and others and all(it.types for it in these + those) and kinds.isdisjoint(others):
        problem = f"{name} is of type {' or '.join(sorted(kinds))}, and is compared with {other}"
        raise ForesignError(f"{problem}, which is of type {' or '.join(sorted(others))}")


def _check_literal(use: Use, shapes: list[Shape], language: str) -> None:
    literal, name = use.literal, next((it for it in reversed(use.path) if it != ITEM), "")
    if type(literal) not in TYPES_OF or not shapes or not all(shape.types for shape in shapes):
        return
    types = {kind for shape in shapes for kind in shape.types}
    if not types & TYPES_OF[type(literal)]:
        raise ForesignError(f"{name} is of type {' or '.join(sorted(types))}, and is compared with {to_json(literal)}")
    if language == "cedar" and type(literal) is int and all("number" in shape.types for shape in shapes):
        decimal, method = f'decimal("{literal}.0")', DECIMAL_METHODS.get(use.operator or "")
        form = f"{name}.{method}({decimal})" if method else decimal
        raise ForesignError(f"{name} is a decimal, which Cedar cannot compare with {literal}", advice=f"write {form}")
    forms = [it["x-form"] for shape in shapes for it in shape.schemas if "x-form" in it and use.path[0] == "facts"]
    for pattern, description in forms:
        if not re.fullmatch(pattern, str(literal)):
            raise ForesignError(f"{name} never holds {literal!r}", advice=f"each is {description}")
    texts: list[JsonObject] = [it for shape in shapes for it in shape.schemas if "string" in to_json(it.get("type"))]
    if isinstance(literal, str) and use.operator not in DECIMAL_METHODS and all("enum" in it for it in texts):
        known = [value for it in texts for value in it["enum"] if isinstance(value, str)]
        if use.operator == "starts with":
            if not any(value.startswith(literal) for value in known):
                advice = did_you_mean(literal, {value[: len(literal)] for value in known})
                raise ForesignError(f"no {_title(shapes, name)} starts with {literal!r}", advice=advice)
        elif literal not in known:
            kind = _title(shapes, f"value of {name} called")
            raise ForesignError(f"there is no {kind} {literal!r}", advice=did_you_mean(literal, known))


def _is_optional(capability: Capability, path: tuple[str, ...]) -> bool:
    shape, optional = capability.shape, False
    for name in path[1:]:
        if name not in shape.property_names:
            return False
        optional |= not any(name in schema.get("required", ()) for schema in shape.schemas)
        shape = shape.member(name)
    return optional and path[0] == "arguments"
