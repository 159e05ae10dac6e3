"""A place in a call's JSON whose value is free. It has variables only for the members that some rule reads."""

import math
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

from foresign.model.shape import Shape
from foresign.policy.cedar.values import ESCAPE_KEYS, LONG_RANGE
from foresign.workbench.proofs import logic, samples
from foresign.workbench.proofs.logic import Model, Op, Term, all_of, any_of, apply, between, equal, implies, not_
from foresign.workbench.proofs.schemas import MAX_DEPTH, Schemas
from foresign.workbench.proofs.values import OPAQUE_ENTITY, SCALE, SORTS, Kind, Members, Option, Value, thawed

NUMBERS = frozenset({Kind.LONG, Kind.DECIMAL, Kind.ENTITY})
KINDS_OF = {
    "null": {Kind.NULL},
    "boolean": {Kind.BOOL},
    "string": {Kind.STRING},
    "integer": NUMBERS,
    "number": NUMBERS,
    "array": {Kind.SET},
    "object": {Kind.RECORD},
}
ANY_KIND = frozenset(Kind) - {Kind.DATETIME}
EXACT_FLOATS = 10**11
"""Below this, a float holds four decimal places."""
LOWEST, HIGHEST = LONG_RANGE[0], LONG_RANGE[-1]


def _kinds_of(types: frozenset[str] | set[str]) -> set[Kind]:
    return {kind for name in types for kind in KINDS_OF.get(name, ())}


class Unknown:
    """Its shape says how a number reaches Cedar, exactly as in `policy.cedar.values.encode`."""

    def __init__(self, name: str, shape: Shape, kinds: frozenset[Kind] = ANY_KIND, *, is_ours: bool = False) -> None:
        """`is_ours` is for a fact or the like, whose schema is plain and certain."""
        self.name, self.shape, self._is_ours = name, shape, is_ours
        self.members: dict[str, Unknown] = {}
        self._kinds = kinds - {Kind.LONG} if "number" in shape.types else kinds
        self._kind = logic.variable(f"{name} kind", logic.INT) if len(self._kinds) > 1 else int(*self._kinds)
        self.flag, self.text = logic.variable(f"{name} flag", logic.BOOL), logic.variable(f"{name} text", logic.STRING)
        self.amount, self.number = (logic.variable(f"{name} {part}", logic.INT) for part in ("amount", "number"))

    def is_a(self, *kinds: Kind) -> Term:
        return any_of(*(equal(self._kind, int(kind)) for kind in kinds if kind in self._kinds))

    @cached_property
    def _parts(self) -> dict[Kind | None, Term]:
        if Kind.SET not in self._kinds:
            return {}
        kinds = [Kind.STRING if self.shape.item(0).types == {"string"} else None] if self._is_ours else list(SORTS)
        return {kind: logic.variable(f"{self.name} set {kind}", logic.TERMS.mkSetSort(SORTS[kind])) for kind in kinds}

    @cached_property
    def value(self) -> Value:
        held = {
            Kind.BOOL: self.flag,
            Kind.STRING: self.text,
            Kind.LONG: self.amount,
            Kind.DECIMAL: self.amount,
            Kind.ENTITY: OPAQUE_ENTITY,
            Kind.SET: Members(self._parts, self.number),
            Kind.RECORD: self,
        }
        return [Option(self.is_a(kind), kind, content) for kind, content in held.items() if kind in self._kinds]

    def member(self, name: str) -> Value:
        if name in ESCAPE_KEYS or name.startswith("escaped:"):
            raise logic.UnsupportedError(f"the attribute {name}")
        if self._is_ours and name not in self.shape.property_names:
            return []
        return self.child(name).value

    def child(self, name: str) -> "Unknown":
        if name not in self.members:
            shape, kinds = self.shape.member(name), ANY_KIND
            if self._is_ours:
                kinds = frozenset({Kind.LONG} if shape.types == {"integer"} else _kinds_of(shape.types))
                kinds |= set() if name in self.shape.required else {Kind.MISSING}
            self.members[name] = Unknown(f"{self.name}[{name!r}]", shape, kinds, is_ours=self._is_ours)
        return self.members[name]

    def everywhere(self) -> Iterator["Unknown"]:
        yield self
        for member in self.members.values():
            yield from member.everywhere()

    @property
    def is_well_formed(self) -> Term:
        is_fraction = "number" in self.shape.types or not_(self._is_whole)
        return all_of(
            self.is_a(*self._kinds),
            implies(self.is_a(Kind.LONG, Kind.DECIMAL), between(LOWEST, self.amount, HIGHEST)),
            implies(self.is_a(Kind.DECIMAL), is_fraction),
        )

    @property
    def _is_whole(self) -> Term:
        return equal(apply(Op.INTS_MODULUS, self.amount, SCALE), 0)

    def fits(self, schemas: Schemas, schema: Any, excused: dict[str, set[Kind]] | None = None, depth: int = 0) -> Term:
        """A member that is of a kind that is excused for it need not fit."""
        parts: list[Term] = []
        for part in schemas.conjuncts(schema, depth) if depth <= MAX_DEPTH else ():
            parts += self._fits_alone(schemas, part)
            for choice in schemas.choices(part):
                parts.append(any_of(*(self.fits(schemas, option, excused, depth + 1) for option in choice)))
            for name, member in self.members.items():
                may_be = [*(excused or {}).get(name, ()), *([] if name in part.get("required", ()) else [Kind.MISSING])]
                fits = any_of(member.is_a(*may_be), member.fits(schemas, schemas.member(part, name), None, depth + 1))
                parts.append(implies(self.is_a(Kind.RECORD), fits))
        return all_of(not_(self.is_a(Kind.MISSING)), *parts)

    def _fits_alone(self, schemas: Schemas, schema: dict[str, Any]) -> Iterator[Term]:
        types = schemas.own_types(schema)
        yield self.is_a(*_kinds_of(types))
        if "number" not in types:
            yield implies(self.is_a(Kind.DECIMAL), self._is_whole)
        with suppress(logic.UnsupportedError):
            if (values := schemas.values(schema)) is not None:
                yield any_of(*map(self._may_equal, values))
        yield from self._within_bounds(schema, is_whole="number" not in types)
        if self.is_a(Kind.STRING) is not False and schema.keys() & {"minLength", "maxLength"}:
            length = apply(Op.STRING_LENGTH, self.text)
            shortest, longest = int(schema.get("minLength", 0)), int(schema.get("maxLength", HIGHEST))
            yield implies(self.is_a(Kind.STRING), between(shortest, length, longest))
        if self._parts and "items" in schema:
            yield implies(self.is_a(Kind.SET), all_of(*self._items_fit(schemas, schema)))

    def _may_equal(self, value: Any) -> Term:
        if isinstance(value, bool | str):
            kind, variable = (Kind.BOOL, self.flag) if isinstance(value, bool) else (Kind.STRING, self.text)
            return all_of(self.is_a(kind), equal(variable, value))
        if not isinstance(value, int | float):
            return self.is_a(Kind.NULL if value is None else Kind.SET if isinstance(value, list) else Kind.RECORD)
        exact = Decimal(repr(value))
        if exact * SCALE % 1 if abs(exact) < EXACT_FLOATS else True:
            return self.is_a(*NUMBERS)
        as_long = exact % 1 == 0 and all_of(self.is_a(Kind.LONG), equal(self.amount, int(exact)))
        return any_of(as_long, all_of(self.is_a(Kind.DECIMAL), equal(self.amount, int(exact * SCALE))))

    def _within_bounds(self, schema: dict[str, Any], *, is_whole: bool) -> Iterator[Term]:
        sides = set()
        for keyword, sign in {"minimum": -1, "exclusiveMinimum": -1, "maximum": 1, "exclusiveMaximum": 1}.items():
            bound = schema.get(keyword)
            if isinstance(bound, int | float) and not isinstance(bound, bool) and abs(bound) < EXACT_FLOATS:
                sides.add(sign)
                for kind, scale in (Kind.LONG, 1), (Kind.DECIMAL, SCALE):
                    limit = Decimal(repr(bound)) * scale * sign
                    last = math.ceil(limit) - 1 if keyword.startswith("exclusive") else math.floor(limit)
                    is_within = logic.at_most(self.amount, last) if sign > 0 else logic.at_most(-last, self.amount)
                    yield implies(self.is_a(kind), is_within)
        if is_whole and len(sides) == 2:
            yield not_(self.is_a(Kind.ENTITY))

    def _items_fit(self, schemas: Schemas, schema: dict[str, Any]) -> Iterator[Term]:
        item = schemas.item(schema)
        kinds = _kinds_of(schemas.types(item))
        for kind, part in self._parts.items():
            if (kind not in kinds) if kind else kinds <= {Kind.STRING, Kind.NULL}:
                yield logic.is_empty(part)
        for values in (listed for part in schemas.conjuncts(item, 1) if (listed := schemas.values(part)) is not None):
            with suppress(logic.UnsupportedError):
                allowed = logic.set_of(logic.STRING, ((True, value) for value in values if isinstance(value, str)))
                yield apply(Op.SET_SUBSET, self._parts[Kind.STRING], allowed) if Kind.STRING in self._parts else True
        if schema.get("minItems") and Kind.NULL not in kinds:
            yield not_(all_of(*map(logic.is_empty, self._parts.values())))

    def wishes(self) -> Iterator[tuple[int, Term]]:
        """What makes an example small and natural, each after its rank."""
        declared = _kinds_of(self.shape.types or {"string", "integer", "boolean"})
        natural = self.is_a(Kind.MISSING, *declared - {Kind.NULL})
        yield from ((1, not_(self.is_a(Kind.ENTITY))), (1, natural), (3, self.is_a(Kind.MISSING)))
        if "number" not in self.shape.types:
            yield 1, not_(self.is_a(Kind.DECIMAL))
        if self.is_a(Kind.BOOL) is not False:
            yield 4, not_(self.flag)
        if self.is_a(Kind.RECORD) is not False:
            yield 4, equal(self.number, -1)  # unlike any record that a rule spells
        if self.is_a(Kind.STRING) is not False:
            with suppress(logic.UnsupportedError):
                yield 5, equal(self.text, samples.text_for(self.shape))
        if self.is_a(*NUMBERS) is not False:
            yield from ((5, between(0, self.amount, 10**12)), (6, implies(self.is_a(Kind.DECIMAL), self._is_whole)))
        for kind, part in self._parts.items():
            yield from ((4, logic.is_empty(part)), (4, any_of(logic.is_empty(part), apply(Op.SET_IS_SINGLETON, part))))
            for name in samples.choices_in(self.shape.item(0)) if kind is Kind.STRING else ():
                yield 5, not_(apply(Op.SET_MEMBER, name, part)) if isinstance(name, str) else True

    def mends(self, model: Model) -> Iterator[Term]:
        """A wish for a text that fits the schema's pattern, if the one in this model does not."""
        if model[self._kind] == Kind.STRING:
            with suppress(logic.UnsupportedError):
                yield any_of(*(equal(self.text, text) for text in samples.fitted_around(model[self.text], self.shape)))

    def is_missing_in(self, model: Model) -> bool:
        return bool(model[self._kind] == Kind.MISSING)

    def as_json(self, model: Model) -> Any:
        match Kind(model[self._kind]):
            case Kind.BOOL:
                return model[self.flag]
            case Kind.STRING:
                return model[self.text]
            case Kind.LONG:
                return model[self.amount]
            case Kind.DECIMAL:
                return _as_number(model[self.amount])
            case Kind.ENTITY:
                return samples.beyond_cedar(self.shape)
            case Kind.SET:
                return [self._item(kind, held) for kind, part in self._parts.items() for held in model[part]]
            case Kind.RECORD:
                present = {name: child for name, child in self.members.items() if not child.is_missing_in(model)}
                read = {name: child.as_json(model) for name, child in present.items()}
                if self._is_ours:
                    return dict.fromkeys(self.members) | read
                whole = None if read else thawed(model[self.number])
                return whole if isinstance(whole, dict) else samples.members_for(self.shape, self.members) | read
        return None

    def _item(self, kind: Kind | None, held: Any) -> Any:
        if kind is None:
            return samples.value_for(self.shape.item(0)) if (known := thawed(held)) is None else known
        return _as_number(held) if kind is Kind.DECIMAL else held


def _as_number(scaled: int) -> float:
    return scaled / SCALE if scaled % SCALE else scaled // SCALE
