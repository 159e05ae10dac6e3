"""Checking arguments against a capability's JSON Schema, and finding what its server might read otherwise."""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import jsonschema_rs

from foresign.config import Config, Limits
from foresign.errors import ArgumentError
from foresign.model.arguments import Frozen, is_deeper, json_within
from foresign.model.capability import Capability
from foresign.model.shape import Shape
from foresign.model.text import JsonObject, shorten
from foresign.tools.coercion import converted
from foresign.tools.repairs import Repair, is_loose, validator_of

# Explaining a failure takes time exponential in the depth of nested `anyOf`s. Detecting one does not.
MAX_EXPLAINED_DEPTH = 6


class Schema:
    def __init__(self, schema: JsonObject) -> None:
        """Raises ValueError for a schema of which nothing can be enforced."""
        self.unenforced: list[str] = []
        self.is_as_written = True
        self._shape = Shape(schema)
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            if not is_loose(schema):
                self._validator = validator_of(schema)
                return
        repair = Repair(schema)
        self._validator, self.unenforced, self.is_as_written = repair.validator, repair.left_out, False

    def conversion(self, arguments: JsonObject) -> JsonObject | None:
        """None for arguments that fit as they are, or that no conversion makes fit."""
        with suppress(ValueError, RecursionError):
            if not self._validator.is_valid(arguments):
                changed: JsonObject = converted(arguments, self._shape)
                return changed if self._validator.is_valid(changed) else None
        return None

    def check(self, arguments: JsonObject) -> None:
        try:
            if self._validator.is_valid(arguments):
                return
            if not is_deeper(arguments, MAX_EXPLAINED_DEPTH):
                self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            problem = f"{place}: {error.message}" if place else error.message
            raise ArgumentError(f"the arguments break the input schema: {shorten(problem, 300)}") from None
        except ValueError:
            raise ArgumentError("the arguments cannot be checked against the input schema") from None
        raise ArgumentError("the arguments break the input schema")


_schemas: WeakKeyDictionary[Capability, Schema] = WeakKeyDictionary()


def schema_of(capability: Capability) -> Schema:
    """It is compiled once for as long as the capability exists."""
    if (schema := _schemas.get(capability)) is None:
        schema = _schemas[capability] = Schema(capability.input_schema)
    return schema


def fitted(arguments: JsonObject, schema: Schema, server: str, config: Config) -> Frozen | None:
    """Check the arguments. Return them converted, if they must be and their upstream's settings allow it."""
    try:
        schema.check(arguments)
    except ArgumentError as error:
        if server not in config.upstreams or (conversion := schema.conversion(arguments)) is None:
            raise
        if not config.upstreams[server].coerce:
            raise ArgumentError(f"{error} (`upstreams.{server}.coerce = true` would convert it)") from None
        return config.limits.freeze(conversion)
    return None


def other_reading(arguments: JsonObject, shape: Shape, limits: Limits) -> JsonObject:
    """The arguments that a server may take for something else, as it would take them. Both readings are judged.

    Servers on the Python SDK unpack JSON text wherever the schema allows what it spells.
    Raises for names that differ only in letter case, as there is no telling which of them a server would use.
    """
    unpacked: JsonObject = {}
    for name, value in arguments.items():
        if isinstance(value, str):
            types = shape.member(name).types
            for spelt in json_within(value):
                if not types or ("array" if isinstance(spelt, list) else "object") in types:
                    unpacked[name] = spelt
            if "null" in types and value.strip() == "null":
                unpacked[name] = None
    unpacked = unpacked and limits.freeze(unpacked).value
    first_with: dict[str, str] = {}
    for name in arguments:
        if name not in shape.property_names and (twin := first_with.setdefault(name.casefold(), name)) != name:
            raise _mistakable(name, twin)
    _check_names(arguments, shape)
    _check_names(unpacked, shape)
    return unpacked


def _check_names(value: Any, shape: Shape) -> None:
    """Go's decoder, for one, would take `Amount` for the `amount` that a rule limits."""
    if not shape.schemas:
        return
    if isinstance(value, dict):
        for name, member in value.items():
            if name not in shape.property_names and (declared := shape.names_by_fold.get(name.casefold())):
                raise _mistakable(name, declared)
            if isinstance(member, dict | list):
                _check_names(member, shape.member(name))
    else:
        for position, item in enumerate(value):
            if isinstance(item, dict | list):
                _check_names(item, shape.item(position))


def _mistakable(name: str, other: str) -> ArgumentError:
    return ArgumentError(
        f"the argument {shorten(name, 70)!r} differs from {shorten(other, 70)!r} only in letter case,"
        " so the tool might take one for the other"
    )
