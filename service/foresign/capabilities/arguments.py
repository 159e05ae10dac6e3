"""Step 1 of the gate: limits, freezing, and the capability's JSON Schema."""

import json
from dataclasses import dataclass

import jsonschema_rs
from pydantic_core import from_json

from foresign.config import Limits
from foresign.errors import ArgumentError
from foresign.model.text import JsonObject, shorten

# Explaining a failure takes time exponential in the depth of nested `anyOf`s. Detecting one does not.
MAX_EXPLAINED_DEPTH = 6

_to_strict_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False).encode


@dataclass(frozen=True)
class Frozen:
    """Arguments that their sender can no longer change. `text` is what the log keeps."""

    value: JsonObject
    text: str
    depth: int


def freeze(arguments: JsonObject, limits: Limits) -> Frozen:
    depth, level = 0, [arguments]
    while level:
        if (depth := depth + 1) > limits.argument_depth:
            raise ArgumentError(
                f"the arguments are nested deeper than the limit of {limits.argument_depth} (limits.argument_depth)"
            )
        members = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in members if isinstance(item, dict | list)]  # type: ignore[misc]
    try:
        text = _to_strict_json(arguments)
        data = text.encode()
    except UnicodeEncodeError:
        raise ArgumentError("the arguments hold a lone surrogate, which is not valid Unicode") from None
    except ValueError:
        raise ArgumentError("the arguments hold a number that is not finite (NaN or Infinity)") from None
    if len(data) > limits.argument_bytes:
        raise ArgumentError(
            f"the arguments are larger than the limit of {limits.argument_bytes} bytes (limits.argument_bytes)"
        )
    return Frozen(from_json(data), text, depth)


class Schema:
    def __init__(self, schema: JsonObject) -> None:
        """Raises ValueError for a schema that cannot be enforced."""
        try:
            # Offline, or an upstream could make Foresign fetch any address. Masked, as values may be secret.
            self._validator = jsonschema_rs.validator_for(schema, offline=True, mask="the value")
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError("its input schema is invalid: " + shorten(str(error).partition("\n")[0])) from None

    def check(self, arguments: Frozen) -> None:
        try:
            if self._validator.is_valid(arguments.value):
                return
            if arguments.depth <= MAX_EXPLAINED_DEPTH:
                self._validator.validate(arguments.value)
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            problem = f"{place}: {error.message}" if place else error.message
            raise ArgumentError(f"the arguments break the input schema: {shorten(problem, 300)}") from None
        except ValueError:
            raise ArgumentError("the arguments cannot be checked against the input schema") from None
        raise ArgumentError("the arguments break the input schema")
