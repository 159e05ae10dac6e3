"""Formulas, and cvc5. A plain Python value stands for itself, and is folded away before the solver sees it."""

import time
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import cvc5

from foresign.errors import ForesignError

Term = Any
"""A cvc5 term, or a constant."""

Op = cvc5.Kind
TERMS = cvc5.TermManager()
BOOL, INT, STRING = TERMS.getBooleanSort(), TERMS.getIntegerSort(), TERMS.getStringSort()
LAST_CHARACTER = chr(0x2FFFF)
SECONDS_PER_QUESTION = 10


class UnsupportedError(ForesignError):
    """A construct that has no translation."""


def is_constant(value: Term) -> bool:
    return not isinstance(value, cvc5.Term)


@cache
def variable(name: str, sort: Any) -> Term:
    """One name is one variable, so that capabilities which are alike give the very same formula."""
    return TERMS.mkConst(sort, ascii(name))


def term_of(value: Term) -> Term:
    if isinstance(value, bool):
        return TERMS.mkBoolean(value)
    if isinstance(value, int):
        return TERMS.mkInteger(str(value))
    if isinstance(value, str) and max(value, default="") > LAST_CHARACTER:
        raise UnsupportedError("a character beyond U+2FFFF")
    return TERMS.mkString(value) if isinstance(value, str) else value


def apply(operator: Any, *operands: Term) -> Term:
    return TERMS.mkTerm(operator, *map(term_of, operands))


def _joined(operator: Any, decisive: bool, parts: Iterable[Term]) -> Term:
    open_parts = []
    for part in parts:
        if part is decisive:
            return decisive
        if not is_constant(part):
            open_parts.append(part)
    return TERMS.mkTerm(operator, *open_parts) if open_parts[1:] else open_parts[0] if open_parts else not decisive


def all_of(*parts: Term) -> Term:
    return _joined(Op.AND, False, parts)


def any_of(*parts: Term) -> Term:
    return _joined(Op.OR, True, parts)


def not_(part: Term) -> Term:
    return not part if is_constant(part) else apply(Op.NOT, part)


def implies(premise: Term, conclusion: Term) -> Term:
    return any_of(not_(premise), conclusion)


def either(condition: Term, then: Term, otherwise: Term) -> Term:
    return (then if condition else otherwise) if is_constant(condition) else apply(Op.ITE, condition, then, otherwise)


def equal(left: Term, right: Term) -> Term:
    return left == right if is_constant(left) and is_constant(right) else apply(Op.EQUAL, left, right)


def at_most(left: Term, right: Term) -> Term:
    return left <= right if is_constant(left) and is_constant(right) else apply(Op.LEQ, left, right)


def between(low: Term, number: Term, high: Term) -> Term:
    return all_of(at_most(low, number), at_most(number, high))


def set_of(sort: Any, members: Iterable[tuple[Term, Term]] = ()) -> Term:
    """Each member comes after the condition under which it is there."""
    whole = empty = TERMS.mkEmptySet(TERMS.mkSetSort(sort))
    for when, member in members:
        whole = apply(Op.SET_UNION, whole, either(when, apply(Op.SET_SINGLETON, member), empty))
    return whole


def is_empty(members: Term) -> Term:
    return equal(members, TERMS.mkEmptySet(members.getSort()))


def is_like(text: Term, pattern: Sequence[str | None]) -> Term:
    """None is a wildcard."""
    pieces = [
        TERMS.mkRegexpAll() if piece is None else apply(Op.STRING_TO_REGEXP, piece) for piece in ("", *pattern, "")
    ]
    return apply(Op.STRING_IN_REGEXP, text, apply(Op.REGEXP_CONCAT, *pieces))


class Model:
    def __init__(self, solver: Any) -> None:
        self._solver = solver

    def __getitem__(self, term: Term) -> Any:
        return term if is_constant(term) else self._plain(self._solver.getValue(term))

    def _plain(self, value: Term) -> Any:
        return sorted(map(self._plain, value.getSetValue())) if value.isSetValue() else value.toPythonObj()


def solve(formula: Term, deadline: float, wishes: Sequence[Term] = ()) -> Model | None:
    """None if nothing satisfies it. Wishes are granted where they can be, the earlier ones first.

    Raises `TimeoutError` if the solver cannot tell in time.
    """
    if formula is False:
        return None
    if (seconds := min(SECONDS_PER_QUESTION, deadline - time.monotonic())) <= 0:
        raise TimeoutError
    solver = cvc5.Solver(TERMS)
    solver.setLogic("ALL")
    for name in ("produce-models", "produce-unsat-assumptions") if wishes else ("produce-models",):
        solver.setOption(name, "true")
    solver.setOption("tlimit-per", str(int(seconds * 1000) + 1))
    solver.assertFormula(term_of(formula))
    wished = [wish for wish in dict.fromkeys(wishes) if not is_constant(wish)]
    while (answer := solver.checkSatAssuming(*wished)).isUnsat():
        if not (wished and (blamed := set(solver.getUnsatAssumptions()))):
            return None
        wished.remove(next(wish for wish in reversed(wished) if wish in blamed))
        if time.monotonic() > deadline:
            raise TimeoutError
    if not answer.isSat():
        raise TimeoutError
    return Model(solver)
