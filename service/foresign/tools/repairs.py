"""Making a loose JSON Schema enforceable. What cannot be enforced is taken out, and named."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import jsonschema_rs
import regress

from foresign.model.shape import KINDS, TYPE_NAMES, Shape
from foresign.model.text import JsonObject, shorten

MAX_FAULTS = 200
HOLDS_DATA = frozenset({"const", "default", "enum", "example", "examples"})
NAMES_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "schemas"})

Place = tuple[str | int, ...]


def validator_of(schema: JsonObject) -> jsonschema_rs.Validator:
    """Offline, or an upstream could make Foresign fetch any address. Masked, as values may be secret.

    Servers disagree on what a `format` allows, so that is left to them.
    """
    return jsonschema_rs.validator_for(schema, offline=True, mask="the value", validate_formats=False)


def is_loose(schema: JsonObject) -> bool:
    """Whether a strict reading would refuse what its server means to take."""
    return any(part.get("nullable") is True or _enum_defies_type(part) for _, part in _parts_of(schema))


class Repair:
    def __init__(self, schema: JsonObject) -> None:
        """Raises ValueError for a schema that is past repair."""
        self.left_out: list[str] = []
        self._schema = deepcopy(schema)
        for _, part in _parts_of(self._schema):
            _reword(part)
        for _ in range(MAX_FAULTS):
            try:
                if not (fault := next(self._own_faults(), None)):
                    self.validator = validator_of(self._schema)
                    return
            except jsonschema_rs.ValidationError as error:
                fault = tuple(error.instance_path)
            self._take_out(fault)
        raise ValueError(f"its input schema has more than the limit of {MAX_FAULTS} faults")

    def _own_faults(self) -> Iterator[Place]:
        """Those whose place the validator does not give."""
        shape = Shape(self._schema, [])
        for place, part in _parts_of(self._schema):
            if "$ref" in part and not isinstance(shape.follow(part["$ref"]), dict | bool):
                yield (*place, "$ref")
            if _enum_defies_type(part):
                yield (*place, "enum")

    def _take_out(self, place: Place) -> None:
        """A looser part must not make the whole stricter: so all of a `not` or `if` goes, and `oneOf` is `anyOf`."""
        parts = {at: part for at, part in _parts_of(self._schema) if at == place[: len(at)] and at != place}
        owners = sorted(parts, key=len)
        if not owners:
            raise ValueError("its input schema is invalid")
        owner = next((at for at in owners if place[len(at)] in ("not", "if")), owners[-1])
        part, (keyword, *below) = parts[owner], place[len(owner) :]
        if keyword == "properties" and below:
            part["properties"][below[0]] = True
        elif part.pop(str(keyword), part) is part:
            raise ValueError(f"its input schema is invalid at {_dotted(place)}")
        if keyword == "patternProperties":
            part.pop("additionalProperties", None)
        self.left_out.append(_dotted(place if keyword == "properties" else (*owner, keyword)))
        for outer in (at for at in owners if len(at) < len(owner) and place[len(at)] == "oneOf"):
            parts[outer].setdefault("allOf", []).append({"anyOf": parts[outer].pop("oneOf")})
            self.left_out.append(_dotted((*outer, "oneOf")))


def _reword(schema: JsonObject) -> None:
    """Put older drafts' and other languages' words as JSON Schema 2020-12 has them."""
    for keyword in ("$schema", "$id", "id"):
        schema.pop(keyword, None)
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
    takes_null = schema.get("nullable") is True
    if isinstance(types := schema.get("type"), str | list):
        names = [
            TYPE_NAMES.get(str(name).lower(), str(name)) for name in (types if isinstance(types, list) else [types])
        ]
        schema["type"] = list(dict.fromkeys(names + ["null"] * takes_null))
    if takes_null and isinstance(schema.get("enum"), list):
        schema["enum"].append(None)


def _enum_defies_type(schema: JsonObject) -> bool:
    """As in an integer that must be "1" or "2", which nothing is."""
    types, values = Shape({"type": schema.get("type")}).types, schema.get("enum")
    return bool(
        types and isinstance(values, list) and values and all(types.isdisjoint(KINDS[type(value)]) for value in values)
    )


def output_fault(schema: Any) -> str | None:
    """Why a client could not compile it. The TypeScript SDK then fails to list any tool."""
    try:
        validator_of(in_a_known_draft(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return shorten(str(error).partition("\n")[0])
    return next((fault for _, part in _parts_of(schema) if (fault := _refused_by_ajv(part))), None)


def in_a_known_draft(schema: JsonObject) -> JsonObject:
    """Clients read all but draft 7 as their own."""
    return {name: value for name, value in schema.items() if name != "$schema" or "draft-07" in str(value)}


def _refused_by_ajv(schema: JsonObject) -> str | None:
    for pattern in filter(None, [schema.get("pattern"), *(schema.get("patternProperties") or ())]):
        try:
            regress.Regex(str(pattern), "u")
        except regress.RegressError:
            return f"JavaScript does not take the pattern {shorten(str(pattern), 80)!r}"
    if "nullable" in schema and "type" not in schema:
        return "`nullable` has no `type`"
    if schema.get("enum") == []:
        return "an `enum` is empty"
    return "`id` is an old draft's keyword" if "id" in schema else None


def _parts_of(node: Any, place: Place = ()) -> Iterator[tuple[Place, JsonObject]]:
    """Every schema within, each before its own parts. A reference can lead under any keyword but those of data."""
    if isinstance(node, list):
        for position, item in enumerate(node):
            yield from _parts_of(item, (*place, position))
    elif isinstance(node, dict):
        yield place, node
        for keyword, value in list(node.items()):
            if keyword in NAMES_SCHEMAS and isinstance(value, dict):
                for name, member in value.items():
                    yield from _parts_of(member, (*place, keyword, name))
            elif keyword not in HOLDS_DATA:
                yield from _parts_of(value, (*place, keyword))


def _dotted(place: Place) -> str:
    return shorten(".".join(map(str, place)))
