"""Making a loose JSON Schema enforceable. What cannot be enforced is taken out, and named."""

from typing import Any

import jsonschema_rs
from jsonpointer import JsonPointer, resolve_pointer

from foresign.model.shape import TYPE_NAMES, Shape
from foresign.model.text import JsonObject, shorten

MAX_FAULTS = 200
HOLDS_SCHEMAS = frozenset(
    "items prefixItems additionalItems contains additionalProperties propertyNames unevaluatedItems"  # noqa: SIM905
    " unevaluatedProperties allOf anyOf oneOf not if then else".split()
)
NAMES_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"})

Place = tuple[str | int, ...]


def validator_of(schema: JsonObject) -> jsonschema_rs.Validator:
    """Offline, or an upstream could make Foresign fetch any address. Masked, as values may be secret.

    Servers disagree on what a `format` allows, so that is left to them.
    """
    return jsonschema_rs.validator_for(schema, offline=True, mask="the value", validate_formats=False)


class Repair:
    def __init__(self, schema: JsonObject) -> None:
        """Raises ValueError for a schema that is past repair."""
        self.left_out: list[str] = []
        self._shape = Shape(schema)
        self._schema = self._reworded(schema, ())
        for _ in range(MAX_FAULTS):
            try:
                self.validator = validator_of(self._schema)
                return
            except jsonschema_rs.ValidationError as error:
                self._take_out(tuple(error.instance_path) or ("$schema",), error)
        raise ValueError(f"its input schema has more than the limit of {MAX_FAULTS} faults")

    def _reworded(self, given: Any, place: Place) -> Any:
        """A copy, in which older drafts' and other languages' words are JSON Schema 2020-12's."""
        if isinstance(given, list):
            return [self._reworded(item, (*place, at)) for at, item in enumerate(given)]
        if not isinstance(given, dict):
            return given
        schema = {keyword: value for keyword, value in given.items() if keyword not in ("$schema", "$id", "id")}
        for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
            if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
                schema[exclusive] = schema.pop(bound)
        if isinstance(schema.get("items"), list):
            schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
        if isinstance(types := schema.get("type"), str | list):
            names = (TYPE_NAMES.get(str(it).lower(), str(it)) for it in (types if isinstance(types, list) else [types]))
            schema["type"] = list(dict.fromkeys(names))
        if "$ref" in schema and not isinstance(self._shape.follow(schema["$ref"]), dict | bool):
            del schema["$ref"]
            self.left_out.append(_dotted((*place, "$ref")))
        for keyword, value in schema.items():
            if keyword in NAMES_SCHEMAS and isinstance(value, dict):
                schema[keyword] = {name: self._reworded(it, (*place, keyword, name)) for name, it in value.items()}
            elif keyword in HOLDS_SCHEMAS:
                schema[keyword] = self._reworded(value, (*place, keyword))
        if "oneOf" in schema and "anyOf" not in schema:  # once loosened, two branches may fit
            schema["anyOf"] = schema.pop("oneOf")
        return schema

    def _take_out(self, place: Place, error: Exception) -> None:
        """Under `not` or `if`, a looser part could make the whole stricter, so all of that goes."""
        keywords = [
            at for at, it in enumerate(place) if isinstance(it, str) and not (at and place[at - 1] in NAMES_SCHEMAS)
        ]
        end = next((at + 1 for at in keywords if place[at] in ("not", "if")), None)
        place = place[: end or max(at for at, it in enumerate(place) if isinstance(it, str)) + 1]
        parent = resolve_pointer(self._schema, JsonPointer.from_parts(place[:-1]).path, None)
        if not isinstance(parent, dict) or place[-1] not in parent:
            raise ValueError("its input schema is invalid: " + shorten(str(error).partition("\n")[0]))
        if place[-2:-1] == ("properties",) and len(place) - 2 in keywords:
            parent[place[-1]] = True
        else:
            del parent[place[-1]]
        if place[-2:-1] == ("patternProperties",):
            resolve_pointer(self._schema, JsonPointer.from_parts(place[:-2]).path).pop("additionalProperties", None)
        self.left_out.append(_dotted(place))


def output_fault(schema: Any) -> str | None:
    """Why a client could not compile it. The TypeScript SDK then fails to list any tool."""
    try:
        validator_of(in_a_known_draft(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return shorten(str(error).partition("\n")[0])
    return next((fault for part in _parts_of(schema) if (fault := _refused_by_ajv(part))), None)


def in_a_known_draft(schema: JsonObject) -> JsonObject:
    """Clients read all but draft 7 as their own."""
    return {name: value for name, value in schema.items() if name != "$schema" or "draft-07" in str(value)}


def _refused_by_ajv(schema: JsonObject) -> str | None:
    if "nullable" in schema and "type" not in schema:
        return "`nullable` has no `type`"
    return (
        "`id` is an old draft's keyword"
        if "id" in schema
        else "an `enum` is empty"
        if schema.get("enum") == []
        else None
    )


def _parts_of(schema: Any) -> list[JsonObject]:
    if not isinstance(schema, dict):
        return [part for item in schema for part in _parts_of(item)] if isinstance(schema, list) else []
    named = [
        it for keyword in NAMES_SCHEMAS if isinstance(schema.get(keyword), dict) for it in schema[keyword].values()
    ]
    return [schema, *_parts_of([*named, *map(schema.get, HOLDS_SCHEMAS)])]


def _dotted(place: Place) -> str:
    return shorten(".".join(map(str, place)))
