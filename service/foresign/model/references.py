"""References from a step's input to earlier steps' output.

They are objects rather than marks inside strings, so no text, from an agent or a tool, is ever mistaken for one.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jsonpointer import EndOfList, JsonPointer, JsonPointerException

from foresign.errors import ArgumentError
from foresign.model.arguments import Unfit
from foresign.model.text import JsonObject, plural, shorten, to_json

STEP_ID = r"^[A-Za-z0-9_-]{1,64}$"
FROM, CONCAT, LITERAL = "$from", "$concat", "$literal"
REFERENCE_HELP = (
    'Any value may be {"$from": "step-1"}, which stands for that earlier step\'s output, or {"$from": "step-1/items/0"}'
    ' for a part of it. {"$concat": ["text ", {"$from": "step-1"}]} joins values into one string.'
)


def _operator(value: Any) -> tuple[str, Any] | None:
    if not isinstance(value, dict) or not (used := value.keys() & {FROM, CONCAT, LITERAL}):
        return None
    name = min(used)
    kind = {FROM: str, CONCAT: list, LITERAL: object}[name]
    if len(value) > 1 or not isinstance(value[name], kind):
        raise ArgumentError(f"a {name} object is malformed. {REFERENCE_HELP}")
    return name, value[name]


def steps_used(value: Any) -> Iterator[str]:
    match _operator(value), value:
        case ("$from", target), _:
            yield target.partition("/")[0]
        case ("$concat", list(members)), _:
            yield from steps_used(members)
        case None, list() | dict():
            for member in value.values() if isinstance(value, dict) else value:
                yield from steps_used(member)


def check_references(step_id: str, given: JsonObject, earlier: Collection[str]) -> None:
    if _operator(given):
        raise ArgumentError(f"{step_id}: a reference can be an argument's value, but not the whole input")
    for used in steps_used(given):
        if used not in earlier:
            known = f"the earlier steps are {', '.join(earlier)}" if earlier else "no step comes before it"
            raise ArgumentError(f"{step_id} refers to {shorten(used, 70)!r}, but {known}")


def resolve(value: Any, outputs: Mapping[str, Any], max_bytes: int) -> Any:
    """Replace each reference with the value that it stands for, which is not searched for references in turn."""
    remaining = max_bytes

    def resolve_node(node: Any) -> Any:
        nonlocal remaining
        match _operator(node), node:
            case ("$from", target), _:
                found = _look_up(target, outputs)
                # Counted as it goes, since many references to one large output would fill memory first.
                if (remaining := remaining - (len(found) if isinstance(found, str) else len(to_json(found)))) < 0:
                    raise ArgumentError(f"its references add up to more than {max_bytes} bytes (limits.argument_bytes)")
                return found
            case ("$concat", members), _:
                return "".join(part if isinstance(part, str) else to_json(part) for part in resolve_node(members))
            case ("$literal", literal), _:
                return literal
            case _, dict():
                return {name: resolve_node(member) for name, member in node.items()}
            case _, list():
                return [resolve_node(member) for member in node]
        return node

    return resolve_node(value)


def _look_up(target: str, outputs: Mapping[str, Any]) -> Any:
    """After the step's id comes a JSON Pointer."""
    step, slash, rest = target.partition("/")
    if step not in outputs:
        raise ArgumentError(f"it needs the output of {step}, which did not succeed")
    value = outputs[step]
    if isinstance(value, Unfit):
        raise ArgumentError(f"it needs the output of {step}, but {value.problem}")
    key = rest
    try:
        for key in (pointer := JsonPointer(slash + rest)).parts:
            if isinstance(member := pointer.walk(value, key), EndOfList):
                raise JsonPointerException
            value = member
    except JsonPointerException:
        problem = f"the reference {shorten(target)!r} finds no {shorten(key, 70)!r}"
        raise ArgumentError(f"{problem}: {_parts_of(value)}") from None
    return value


def _parts_of(value: Any) -> str:
    if not value or not isinstance(value, dict | list):
        return "that value has no parts"
    return f"there are only {shorten(', '.join(value)) if isinstance(value, dict) else plural(len(value), 'item')}"


def from_outputs(template: Any, given: Any) -> Any:
    """The parts of a step's arguments that its references supplied, each in its place."""
    if _operator(template) or type(template) is not type(given):
        return given
    if isinstance(template, list):
        return [from_outputs(*pair) for pair in zip(template, given, strict=True) if _refers(pair[0])]
    referring = [name for name, member in template.items() if name in given and _refers(member)]
    return {name: from_outputs(template[name], given[name]) for name in referring}


def literal_part(template: Any) -> Any:
    """A step's input, with null for each value that needs a reference."""
    if _operator(template):
        return None if _refers(template) else resolve(template, {}, 0)
    if isinstance(template, dict):
        return {name: literal_part(member) for name, member in template.items()}
    return list(map(literal_part, template)) if isinstance(template, list) else template


def _refers(value: Any) -> bool:
    return next(steps_used(value), None) is not None
