"""Cedar's rules as formulas, under one pack's tags and data."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import groupby, product
from typing import Any, NamedTuple

from foresign.facts.facts_file import FactsFile
from foresign.model.history import EXACT
from foresign.model.text import JsonObject
from foresign.policy.cedar.values import DECIMAL_PLACES, LONG_RANGE, encode
from foresign.workbench.proofs import logic, values
from foresign.workbench.proofs.logic import Op, Term, UnsupportedError, all_of, any_of, apply, at_most, not_
from foresign.workbench.proofs.values import Fields, Kind, Listed, Value, is_defined, of_kind, one, only_if, scalar
from foresign.workbench.proofs.world import World

ORDERS: dict[str, Callable[[Term, Term], Term]] = {
    "<=": at_most,
    ">=": lambda left, right: at_most(right, left),
    "<": lambda left, right: not_(at_most(right, left)),
    ">": lambda left, right: not_(at_most(left, right)),
}
DECIMAL_ORDERS = {"lessThanOrEqual": "<=", "greaterThanOrEqual": ">=", "lessThan": "<", "greaterThan": ">"}
ARITHMETIC = {"+": Op.ADD, "-": Op.SUB, "*": Op.MULT}
SET_TESTS = {"containsAll": lambda left, right: values.is_subset(right, left), "containsAny": values.intersects}
DECIMAL = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,4}")
DATETIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{3})?(Z|[-+]([01]\d|2[0-3])[0-5]\d))?", re.ASCII)


class Translated(NamedTuple):
    matches: Term
    fails: Term


class Translator:
    def __init__(self, world: World, facts_file: FactsFile) -> None:
        self._world = world
        self._tags = {f"tag:{tag}" for tag in facts_file.tags_of(world.capability)} if world.capability else None
        parts = {name: world.parts[name].value for name in ("facts", "history", "time")}
        parts |= {"input": world.arguments.value, "data": values.constant(encode(facts_file.data, None))}
        self._variables = {
            "principal": one(Kind.ENTITY, ("Agent", world.caller)),
            "action": one(Kind.ENTITY, ("Action", world.action)),
            "resource": one(Kind.ENTITY, ("Server", world.server)),
            "context": one(Kind.RECORD, Fields(parts)),
        }

    def rule(self, tree: JsonObject) -> Translated:
        """Its scope and conditions are tried in order, and one that is false keeps the rest from failing."""
        matches: Term = True
        fails: Term = False
        scope: list[JsonObject] = [
            {"kind": "when", "body": _as_expression(part, tree[part])} for part in ("action", "resource", "principal")
        ]
        for condition in (*scope, *tree["conditions"]):
            if matches is False:
                break
            is_boolean, holds = scalar(Kind.BOOL, self._value(condition["body"]))
            fails = any_of(fails, all_of(matches, not_(is_boolean)))
            matches = all_of(matches, is_boolean, holds if condition["kind"] == "when" else not_(holds))
        return Translated(matches, fails)

    def _value(self, expression: JsonObject) -> Value:
        [(operator, given)] = expression.items()
        match operator, given:
            case "Value", _:
                return values.constant(given)
            case "Var", _:
                return self._variables[given]
            case "&&" | "||" | "if-then-else", _:
                return self._lazily(operator, given)
            case "Set", _:
                items = list(map(self._value, given))
                return one(Kind.SET, Listed(items), all_of(*map(is_defined, items)))
            case "Record", _:
                members = {name: self._value(member) for name, member in given.items()}
                return one(Kind.RECORD, Fields(members), all_of(*map(is_defined, members.values())))
            case "." | "has" | "like" | "is", {"left": left}:
                return self._about(operator, self._value(left), given)
            case _, {"arg": operand}:
                return _unary(operator, self._value(operand))
            case _, {"left": left, "right": right}:
                return self._binary(operator, self._value(left), self._value(right))
            case "decimal" | "datetime", [text]:
                texts = of_kind(Kind.STRING, self._value(text))
                return [option for when, written in texts for option in self._parsed(operator, written, when)]
            case _, [left, right] if operator in DECIMAL_ORDERS:
                return _ordered(DECIMAL_ORDERS[operator], Kind.DECIMAL, self._value(left), self._value(right))
        raise UnsupportedError(f"`{operator}`")

    def _lazily(self, operator: str, given: JsonObject) -> Value:
        is_boolean, holds = scalar(Kind.BOOL, self._value(given.get("if") or given["left"]))
        if operator == "if-then-else":
            branches = {"then": all_of(is_boolean, holds), "else": all_of(is_boolean, not_(holds))}
            possible = {name: when for name, when in branches.items() if when is not False}
            return [option for name, when in possible.items() for option in only_if(when, self._value(given[name]))]
        is_settled = holds if operator == "||" else not_(holds)
        if is_settled is True:
            return one(Kind.BOOL, holds, is_boolean)
        is_also_boolean, also = scalar(Kind.BOOL, self._value(given["right"]))
        both = (any_of if operator == "||" else all_of)(holds, also)
        return one(Kind.BOOL, both, all_of(is_boolean, any_of(is_settled, is_also_boolean)))

    def _about(self, operator: str, value: Value, given: JsonObject) -> Value:
        if operator == "like":
            is_text, text = scalar(Kind.STRING, value)
            return one(Kind.BOOL, logic.is_like(text, _pattern_of(given["pattern"])), is_text)
        if operator == "is":
            entities = list(of_kind(Kind.ENTITY, value))
            holds = any_of(*(when for when, (kind, _) in entities if kind == given["entity_type"]))
            is_entity = any_of(*(when for when, _ in entities))
            if "in" not in given:
                return one(Kind.BOOL, holds, is_entity)
            is_boolean, is_in = scalar(Kind.BOOL, self._is_in(value, self._value(given["in"])))
            return one(Kind.BOOL, all_of(holds, is_in), all_of(is_entity, any_of(not_(holds), is_boolean)))
        if not isinstance(name := given["attr"], str):
            raise UnsupportedError("`has` with a path")
        records = of_kind(Kind.RECORD, value)
        member = [option for when, record in records for option in only_if(when, record.member(name))]
        for when, (kind, entity) in of_kind(Kind.ENTITY, value):
            if kind == "Agent":  # only the caller is described to Cedar
                world = self._world
                attribute = world.claims.value if name == "claims" else world.parts["principal"].member(name)
                member += only_if(all_of(when, self._is_caller(entity)), attribute)
        has_members = is_defined([option for option in value if option.kind in (Kind.RECORD, Kind.ENTITY)])
        return member if operator == "." else one(Kind.BOOL, is_defined(member), has_members)

    def _binary(self, operator: str, left: Value, right: Value) -> Value:
        both = all_of(is_defined(left), is_defined(right))
        if operator in ("==", "!="):
            same = values.equal(left, right)
            return one(Kind.BOOL, same if operator == "==" else not_(same), both)
        if operator in ORDERS:
            return [option for kind in (Kind.LONG, Kind.DATETIME) for option in _ordered(operator, kind, left, right)]
        if operator in ARITHMETIC:
            (is_long, first), (is_also_long, second) = scalar(Kind.LONG, left), scalar(Kind.LONG, right)
            return _long(apply(ARITHMETIC[operator], first, second), all_of(is_long, is_also_long))
        if operator == "in":
            return self._is_in(left, right)
        sets = list(of_kind(Kind.SET, left))
        if operator == "contains":
            return _booleans((values.contains(members, right), all_of(when, both)) for when, members in sets)
        if operator not in SET_TESTS:
            raise UnsupportedError(f"`{operator}`")
        pairs = product(sets, of_kind(Kind.SET, right))
        test = SET_TESTS[operator]
        return _booleans((test(first, second), all_of(when, also)) for (when, first), (also, second) in pairs)

    def _is_in(self, left: Value, right: Value) -> Value:
        def is_below(groups: Value) -> Term:
            pairs = product(of_kind(Kind.ENTITY, left), of_kind(Kind.ENTITY, groups))
            return any_of(*(all_of(when, also, self._descends(*low, *high)) for (when, low), (also, high) in pairs))

        def is_entity(value: Value) -> Term:
            return any_of(*(when for when, _ in of_kind(Kind.ENTITY, value)))

        options = one(Kind.BOOL, is_below(right), is_entity(right))
        for when, members in of_kind(Kind.SET, right):
            if not isinstance(members, Listed):
                raise UnsupportedError("`in` a set that comes from the call")
            holds = any_of(*map(is_below, members.items))
            options += one(Kind.BOOL, holds, all_of(when, *map(is_entity, members.items)))
        return only_if(is_entity(left), options)

    def _descends(self, kind: str, name: Term, group_kind: str, group: Term) -> Term:
        is_same = kind == group_kind and logic.equal(name, group)
        if (kind, group_kind) == ("Agent", "Group"):
            [groups] = self._world.parts["principal"].member("groups")
            return all_of(self._is_caller(name), values.contains(groups.content, one(Kind.STRING, group)))
        if kind != "Action" or group_kind != "Action" or not (logic.is_constant(group) and group.startswith("tag:")):
            return is_same
        has_tag = logic.variable(group, logic.BOOL) if self._tags is None else group in self._tags
        return any_of(is_same, all_of(name is self._world.action or logic.equal(name, self._world.action), has_tag))

    def _is_caller(self, name: Term) -> Term:
        return name is self._world.caller or logic.equal(name, self._world.caller)

    def _parsed(self, function: str, text: Term, when: Term) -> Value:
        now = self._world.parts["time"].members.get("iso")
        if function == "datetime" and now and text is now.text:
            self._world.reads_the_moment = True
            return one(Kind.DATETIME, self._world.milliseconds, when)
        if function == "decimal" and logic.is_constant(text):
            scaled = int(Decimal(text).scaleb(DECIMAL_PLACES, EXACT)) if DECIMAL.fullmatch(text) else None
            return one(Kind.DECIMAL, scaled, when) if scaled is not None and scaled in LONG_RANGE else []
        with suppress(ValueError):
            if function == "datetime" and logic.is_constant(text) and DATETIME.fullmatch(text):
                moment = datetime.fromisoformat(text if "T" in text else f"{text}T00:00:00Z")
                return one(Kind.DATETIME, (moment - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1), when)
        raise UnsupportedError(f"`{function}` of anything but a valid constant or the time of the call")


def _unary(operator: str, value: Value) -> Value:
    if operator == "!":
        is_boolean, holds = scalar(Kind.BOOL, value)
        return one(Kind.BOOL, not_(holds), is_boolean)
    if operator == "neg":
        is_long, number = scalar(Kind.LONG, value)
        return _long(apply(Op.NEG, number), is_long)
    if operator != "isEmpty":
        raise UnsupportedError(f"`{operator}`")
    return _booleans((values.is_subset(members, Listed([])), when) for when, members in of_kind(Kind.SET, value))


def _booleans(answers: Iterable[tuple[Term, Term]]) -> Value:
    """Each answer comes before the condition under which it is given."""
    return [option for holds, when in answers for option in one(Kind.BOOL, holds, when)]


def _long(number: Term, when: Term) -> Value:
    """Overflow is an error."""
    return one(Kind.LONG, number, all_of(when, logic.between(LONG_RANGE[0], number, LONG_RANGE[-1])))


def _ordered(operator: str, kind: Kind, left: Value, right: Value) -> Value:
    (fits, first), (also_fits, second) = scalar(kind, left), scalar(kind, right)
    return one(Kind.BOOL, ORDERS[operator](first, second), all_of(fits, also_fits))


def _pattern_of(elements: list[Any]) -> list[str | None]:
    runs = groupby(elements, key=lambda element: element == "Wildcard")
    return [None if is_wild else "".join(element["Literal"] for element in run) for is_wild, run in runs]


def _as_expression(variable: str, scope: JsonObject) -> JsonObject:
    left = {"left": {"Var": variable}}
    match scope:
        case {"op": "is", "entity_type": kind}:
            within = {"in": {"Value": {"__entity": scope["in"]["entity"]}}} if "in" in scope else {}
            return {"is": {**left, "entity_type": kind, **within}}
        case {"op": operator, "entity": entity}:
            return {operator: {**left, "right": {"Value": {"__entity": entity}}}}
        case {"op": operator, "entities": entities}:
            return {operator: {**left, "right": {"Value": [{"__entity": entity} for entity in entities]}}}
    return {"Value": True}
