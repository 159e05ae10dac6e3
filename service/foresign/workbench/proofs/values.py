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
from foresign.workbench.proofs import UnsupportedError, logic
from foresign.workbench.proofs.logic import Op, Term, all_of, any_of, apply, either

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
    it: Any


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


def one(kind: Kind, it: Any, when: Term = True) -> Value:
    return [] if when is False else [Option(when, kind, it)]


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
    return ((option.when, option.it) for option in value if option.kind is kind)


def scalar(kind: Kind, value: Value) -> tuple[Term, Term]:
    """When it is of that kind, and what it is then."""
    if not (options := list(of_kind(kind, value))):
        return False, {Kind.BOOL: False, Kind.STRING: ""}.get(kind, 0)
    it = options[0][1]
    for when, other in options[1:]:
        it = either(when, other, it)
    return any_of(*(when for when, _ in options)), it


def equal(left: Value, right: Value) -> Term:
    pairs = ((this, that) for this in left for that in right if this.kind is that.kind)
    return any_of(*(all_of(this.when, that.when, _same(this, that)) for this, that in pairs))


def _same(this: Option, that: Option) -> Term:
    match this.kind, this.it, that.it:
        case Kind.ENTITY, (kind, name), (other_kind, other_name):
            return kind == other_kind and logic.equal(name, other_name)
        case Kind.SET, these, those:
            return all_of(is_subset(these, those), is_subset(those, these))
        case Kind.RECORD, Fields(these), Fields(those) if _is_written_out(this) and _is_written_out(that):
            return these.keys() == those.keys() and all_of(*(equal(these[name], those[name]) for name in these))
        case Kind.RECORD, _, _:
            return logic.equal(_number_of(this), _number_of(that))
    return logic.equal(this.it, that.it)


def contains(members: Listed | Members, value: Value) -> Term:
    if isinstance(members, Listed):
        return any_of(*(equal(item, value) for item in members.items))
    found = ((when, members.parts.get(part), it) for when, part, it in _as_members(value))
    return any_of(*(all_of(when, apply(Op.SET_MEMBER, it, part)) for when, part, it in found if part is not None))


def is_subset(these: Listed | Members, those: Listed | Members) -> Term:
    if isinstance(these, Listed):
        return all_of(*(contains(those, item) for item in these.items))
    return all_of(*(apply(Op.SET_SUBSET, part, _part_of(those, kind)) for kind, part in these.parts.items()))


def intersects(these: Listed | Members, those: Listed | Members) -> Term:
    if isinstance(these, Listed):
        return any_of(*(contains(those, item) for item in these.items))
    if isinstance(those, Listed):
        return intersects(those, these)
    common = (apply(Op.SET_INTER, part, _part_of(those, kind)) for kind, part in these.parts.items())
    return any_of(*(logic.not_(logic.is_empty(it)) for it in common))


def _part_of(members: Listed | Members, kind: Kind | None) -> Term:
    if isinstance(members, Members):
        return members.parts[kind] if kind in members.parts else logic.set_of(SORTS[kind])
    items = ((when, it) for item in members.items for when, part, it in _as_members(item) if part is kind)
    return logic.set_of(SORTS[kind], items)


def _as_members(value: Value) -> Iterator[tuple[Term, Kind | None, Term]]:
    """In which part of a free set each option would be, and as what. No call holds a time, or any other entity."""
    for option in value:
        if option.kind in SORTS:
            yield option
        elif option.kind is Kind.BOOL:
            yield (
                option.when,
                None,
                either(option.it, *(_number_of(Option(True, Kind.BOOL, it)) for it in (True, False))),
            )
        elif (option.kind is Kind.ENTITY and option.it[0] == OPAQUE_ENTITY[0]) or option.kind in (
            Kind.SET,
            Kind.RECORD,
        ):
            yield option.when, None, _number_of(option)


def _is_written_out(option: Option) -> bool:
    """Unlike the context, whose members may be missing."""
    return all(len(value) == 1 and value[0].when is True for value in option.it.members.values())


def _number_of(option: Option) -> Term:
    if hasattr(option.it, "number"):
        return option.it.number
    return NUMBERED.setdefault(_frozen([option._replace(when=True)]), len(NUMBERED))


def _frozen(value: Value) -> Hashable:
    match value:
        case [Option(True, kind, Listed(items))]:
            return kind, frozenset(map(_frozen, items))
        case [Option(True, kind, Fields(members))]:
            return kind, frozenset((name, _frozen(member)) for name, member in members.items())
        case [Option(True, kind, bool() | int() | str() | (str(), str()) as it)]:
            return kind, it
    raise UnsupportedError("comparing a whole record, or a set within a set, that is built from the call")


def thawed(number: int) -> Any:
    """The JSON value that has this number, or None."""

    def as_json(frozen: Any) -> Any:
        match frozen:
            case Kind.SET, items:
                return list(map(as_json, items))
            case Kind.RECORD, members:
                return {name: as_json(member) for name, member in members}
            case Kind.DECIMAL, it:
                return it / SCALE
            case Kind.ENTITY, _:
                return 2**63
        return frozen[1]

    return next((as_json(frozen) for frozen, it in NUMBERED.items() if it == number), None)
