"""The most rows that statements can return, by their literal limits."""

import math
import re
from itertools import dropwhile

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

UNLIMITED = math.inf
LITERAL = re.compile(r"[0-9]{1,15}")
LIMITING = frozenset({TokenType.LIMIT, TokenType.FETCH, TokenType.TOP})


def most_rows(statements: list[exp.Expr], tokens: list[Token]) -> float:
    kinds = [token.token_type for token in tokens]
    if TokenType.PIPE_GT in dropwhile(lambda kind: kind not in LIMITING, kinds):
        return UNLIMITED  # sqlglot reads `|> LIMIT 1 |> JOIN u` as if the limit came last
    has_top = TokenType.TOP in kinds
    return sum(_rows_of(statement, has_top=has_top) for statement in statements)


def _rows_of(statement: exp.Expr, *, has_top: bool) -> float:
    """With `has_top`, a union's limit is ignored, as sqlglot may have taken it from the last branch's `TOP`."""
    if isinstance(statement, exp.Insert | exp.Update | exp.Delete | exp.Merge):
        return UNLIMITED if statement.find(exp.Returning, exp.Select) else 0
    total, queries = 0.0, [statement]
    while queries:
        query = queries.pop()
        is_union = isinstance(query, exp.SetOperation)
        if isinstance(query, exp.Query) and not (is_union and has_top) and (rows := _own_limit(query)) < UNLIMITED:
            total += rows
        elif is_union:
            queries += query.this, query.expression
        elif isinstance(query, exp.Subquery) and not query.args.get("joins"):
            queries.append(query.this)
        else:
            return UNLIMITED
    return total


def _own_limit(query: exp.Expr) -> float:
    if not (limit := query.args.get("limit")):
        return UNLIMITED
    options, offset = limit.args.get("limit_options"), query.args.get("offset")
    is_for_each_group = limit.expressions or (offset and offset.expressions)  # ClickHouse's `LIMIT 1 BY x`
    if is_for_each_group or (options and (options.args.get("percent") or options.args.get("with_ties"))):
        return UNLIMITED
    count = limit.args.get("count") or exp.Literal.number(1) if isinstance(limit, exp.Fetch) else limit.expression
    return int(count.name) if isinstance(count, exp.Literal) and LITERAL.fullmatch(count.name) else UNLIMITED
