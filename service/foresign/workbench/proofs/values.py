"""Cedar's values, when they depend on the call.

A value is a list of options, of which at most one holds. If none does, the expression has failed. So an operator needs
no code for errors: it gives options only for the operands that it accepts.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from typing import Any, NamedTuple

from foresign.policy.cedar.values import DECIMAL_PLACES, OPAQUE
from foresign.workbench.proofs import logic
from foresign.workbench.proofs.logic import Op, Term, UnsupportedError, all_of, any_of, apply, either

SCALE: int = 10**DECIMAL_PLACES


class Kind(IntEnum):
    MISSING = 0
    NULL = 1
    BOOL = 2
    STRING = 3
    LONG = 4
    DECIMAL = 5
    """Held as a whole number of ten-thousandths."""
    ENTITY = 6
    """Held as its type and its id. In a call it can only be a number that Cedar cannot hold."""
    SET = 7
    RECORD = 8
    DATETIME = 9


class Option(NamedTuple):
    when: Term
    kind: Kind
    content: Any


Value = list[Option]
OPAQUE_ENTITY = OPAQUE["__entity"]["type"], OPAQUE["__entity"]["id"]
SORTS = {Kind.STRING: logic.STRING, Kind.LONG: logic.INT, Kind.DECIMAL: logic.INT, None: logic.INT}
"""A free set is one of the solver's sets for each of these. None is for members that are known only by a number."""

NUMBERED: dict[Hashable, int] = {}
"""Constants that the solver cannot hold. A free record or set has a free number, and may so equal any of them."""


@dataclass
class Listed:
    items: list[Value]


@dataclass
class Members:
    parts: dict[Kind | None, Term]
    number: Term


@dataclass
class Fields:
    members: Mapping[str, Value]

    def member(self, name: str) -> Value:
        return self.members.get(name, [])


def one(kind: Kind, content: Any, when: Term = True) -> Value:
    return [] if when is False else [Option(when, kind, content)]


def constant(encoded: Any) -> Value:
    """From Cedar's JSON form."""
    match encoded:
        case bool() | int() | str():
            return one({bool: Kind.BOOL, int: Kind.LONG, str: Kind.STRING}[type(encoded)], encoded)
        case list():
            return one(Kind.SET, Listed(list(map(constant, encoded))))
        case {"__entity": {"type": kind, "id": name}}:
            return one(Kind.ENTITY, (kind, name))
        case {"__extn": {"fn": "decimal", "arg": text}}:
            return one(Kind.DECIMAL, int(Decimal(text) * SCALE))
    return one(Kind.RECORD, Fields({name: constant(member) for name, member in encoded.items()}))


def is_defined(value: Value) -> Term:
    return any_of(*(option.when for option in value))


def only_if(condition: Term, value: Value) -> Value:
    return [option._replace(when=when) for option in value if (when := all_of(condition, option.when)) is not False]


def of_kind(kind: Kind, value: Value) -> Iterator[tuple[Term, Any]]:
    return ((option.when, option.content) for option in value if option.kind is kind)


def scalar(kind: Kind, value: Value) -> tuple[Term, Term]:
    """When it is of that kind, and what it is then."""
    if not (options := list(of_kind(kind, value))):
        return False, {Kind.BOOL: False, Kind.STRING: ""}.get(kind, 0)
    content = options[0][1]
    for when, other in options[1:]:
        content = either(when, other, content)
    return any_of(*(when for when, _ in options)), content


def equal(left: Value, right: Value) -> Term:
    pairs = ((first, second) for first in left for second in right if first.kind is second.kind)
    return any_of(*(all_of(first.when, second.when, _same(first, second)) for first, second in pairs))


def _same(first: Option, second: Option) -> Term:
    match first.kind, first.content, second.content:
        case Kind.ENTITY, (kind, name), (other_kind, other_name):
            return kind == other_kind and logic.equal(name, other_name)
        case Kind.SET, ours, theirs:
            return all_of(is_subset(ours, theirs), is_subset(theirs, ours))
        case Kind.RECORD, Fields(ours), Fields(theirs) if _is_written_out(first) and _is_written_out(second):
            return ours.keys() == theirs.keys() and all_of(*(equal(ours[name], theirs[name]) for name in ours))
        case Kind.RECORD, _, _:
            return logic.equal(_number_of(first), _number_of(second))
    return logic.equal(first.content, second.content)


def contains(members: Listed | Members, value: Value) -> Term:
    if isinstance(members, Listed):
        return any_of(*(equal(item, value) for item in members.items))
    held = ((when, members.parts[kind], member) for when, kind, member in _as_members(value) if kind in members.parts)
    return any_of(*(all_of(when, apply(Op.SET_MEMBER, member, part)) for when, part, member in held))


def is_subset(ours: Listed | Members, theirs: Listed | Members) -> Term:
    if isinstance(ours, Listed):
        return all_of(*(contains(theirs, item) for item in ours.items))
    return all_of(*(apply(Op.SET_SUBSET, part, _part_of(theirs, kind)) for kind, part in ours.parts.items()))


def intersects(ours: Listed | Members, theirs: Listed | Members) -> Term:
    if isinstance(ours, Listed):
        return any_of(*(contains(theirs, item) for item in ours.items))
    if isinstance(theirs, Listed):
        return intersects(theirs, ours)
    common = (apply(Op.SET_INTER, part, _part_of(theirs, kind)) for kind, part in ours.parts.items())
    return any_of(*(logic.not_(logic.is_empty(part)) for part in common))


def _part_of(members: Listed | Members, kind: Kind | None) -> Term:
    if isinstance(members, Members):
        return members.parts[kind] if kind in members.parts else logic.set_of(SORTS[kind])
    items = ((when, member) for item in members.items for when, part, member in _as_members(item) if part is kind)
    return logic.set_of(SORTS[kind], items)


def _as_members(value: Value) -> Iterator[tuple[Term, Kind | None, Term]]:
    """In which part of a free set each option would be, and as what. No call holds a time, or any other entity."""
    for option in value:
        is_opaque = option.kind is Kind.ENTITY and option.content[0] == OPAQUE_ENTITY[0]
        if option.kind in SORTS:
            yield option
        elif option.kind is Kind.BOOL:
            if_true, if_false = (_number_of(Option(True, Kind.BOOL, flag)) for flag in (True, False))
            yield option.when, None, either(option.content, if_true, if_false)
        elif is_opaque or option.kind in (Kind.SET, Kind.RECORD):
            yield option.when, None, _number_of(option)


def _is_written_out(option: Option) -> bool:
    """Unlike the context, whose members may be missing."""
    return all(len(value) == 1 and value[0].when is True for value in option.content.members.values())


def _number_of(option: Option) -> Term:
    if hasattr(option.content, "number"):
        return option.content.number
    return NUMBERED.setdefault(_frozen([option._replace(when=True)]), len(NUMBERED))


def _frozen(value: Value) -> Hashable:
    match value:
        case [Option(True, kind, Listed(items))]:
            return kind, frozenset(map(_frozen, items))
        case [Option(True, kind, Fields(members))]:
            return kind, frozenset((name, _frozen(member)) for name, member in members.items())
        case [Option(True, kind, bool() | int() | str() | (str(), str()) as content)]:
            return kind, content
    raise UnsupportedError("comparing a whole record, or a set within a set, that is built from the call")


def thawed(number: int) -> Any:
    """The JSON value that has this number, or None."""

    def as_json(frozen: Any) -> Any:
        match frozen:
            case Kind.SET, items:
                return list(map(as_json, items))
            case Kind.RECORD, members:
                return {name: as_json(member) for name, member in members}
            case Kind.DECIMAL, scaled:
                return scaled / SCALE
            case Kind.ENTITY, _:
                return 2**63
        return frozen[1]

    return next((as_json(frozen) for frozen, known in NUMBERED.items() if known == number), None)
