"""A call's arguments, held still so that what is judged is what runs."""

import gc
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from foresign.errors import ArgumentError
from foresign.model.text import JsonObject

CONTAINERS = (dict, list, tuple)


@dataclass(frozen=True)
class Unfit:
    """Stands where a value could not be read as it was sent. Arguments that hold one are refused."""

    problem: str

    @classmethod
    def arguments(cls, problem: str) -> JsonObject:
        return {"": cls(problem)}


@dataclass(frozen=True)
class Frozen:
    """Arguments that their sender can no longer change."""

    value: JsonObject
    text: str


def _refuse(value: object) -> None:
    raise ArgumentError(value.problem if isinstance(value, Unfit) else "the arguments hold a value that is not JSON")


_to_strict_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False, default=_refuse).encode


def too_large(max_bytes: int) -> str:
    return f"the arguments are larger than the limit of {max_bytes} bytes (limits.argument_bytes)"


def decode_at_once(decode: Callable[[bytes], Any], data: bytes) -> Any:
    """No other thread runs while JSON is decoded. Searching its new values for cycles would double that time."""
    if not gc.isenabled():
        return decode(data)
    gc.disable()
    try:
        return decode(data)
    finally:
        gc.enable()


def _too_deep(max_depth: int) -> ArgumentError:
    return ArgumentError(f"the arguments are nested deeper than the limit of {max_depth} (limits.argument_depth)")


def freeze(arguments: JsonObject, max_bytes: int, max_depth: int) -> Frozen:
    try:
        data = (text := _to_strict_json(arguments)).encode()
    except RecursionError:
        raise _too_deep(max_depth) from None
    except UnicodeEncodeError:
        raise ArgumentError("the arguments hold a lone surrogate, which is not valid Unicode") from None
    except ValueError:
        raise ArgumentError("the arguments hold a number that is not finite (NaN or Infinity)") from None
    if len(data) > max_bytes:
        raise ArgumentError(too_large(max_bytes))
    if text.count("{") + text.count("[") > max_depth and is_deeper(arguments, max_depth):
        raise _too_deep(max_depth)
    return Frozen(decode_at_once(from_json, data), text)


def is_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        members = (node.values() if isinstance(node, dict) else node for node in level if node)
        level = [item for items in members for item in items if isinstance(item, CONTAINERS)]
    return bool(level)


def json_within(text: str) -> Iterator[Any]:
    """The list or object that a string spells, if it spells one. Some servers would take it for that."""
    if text.lstrip().startswith(("[", "{")):
        try:
            yield json.loads(text)
        except ValueError:
            return
        except RecursionError:
            raise ArgumentError("an argument holds JSON text that is nested too deeply") from None
