"""The most rows that a text can return."""

import pytest

from tests.policy.test_shell import facts_of
from tests.rig import tool

DECLARED = '[sql_arguments]\n"*" = {{ argument = "command", dialect = "{}" }}'


def limit_of(sql, dialect="postgres"):
    return facts_of(sql, facts=DECLARED.format(dialect))["sql"].get("limit")


@pytest.mark.parametrize(
    ("dialect", "sql", "rows"),
    [
        ("postgres", "SELECT a FROM t LIMIT 0", 0),
        ("postgres", "SELECT a FROM t WHERE a IN (SELECT b FROM u) LIMIT 5 OFFSET 90", 5),
        ("postgres", "SELECT a FROM t FETCH FIRST ROW ONLY", 1),
        ("oracle", "SELECT a FROM t FETCH FIRST 7 ROWS ONLY", 7),
        ("postgres", "SELECT a FROM t UNION SELECT b FROM u LIMIT 3", 3),
        ("postgres", "(SELECT a FROM t LIMIT 2) UNION ALL (SELECT b FROM u LIMIT 3)", 5),
        ("postgres", "BEGIN; SELECT a FROM t LIMIT 2; DELETE FROM t; SELECT a FROM t LIMIT 2; COMMIT", 4),
        ("mysql", "SELECT a FROM t LIMIT 2, 30", 30),
        ("bigquery", "FROM t |> CROSS JOIN u |> LIMIT 4", 4),
        ("tsql", "SELECT TOP (5) a FROM t UNION SELECT TOP 3 a FROM u", 8),
    ],
)
def test_literal_limits_add_up(dialect, sql, rows):
    assert limit_of(sql, dialect) == rows


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        *(("postgres", f"SELECT a FROM t LIMIT {count}") for count in ("ALL", "NULL", "1 + 9", "$1", "1e9", "9" * 30)),
        ("postgres", "SELECT a FROM t -- LIMIT 1"),
        ("postgres", "SELECT a FROM t, (SELECT 1 LIMIT 1) u"),
        ("postgres", "SELECT a FROM t UNION (SELECT b FROM u LIMIT 3)"),
        ("postgres", "SELECT a FROM t LIMIT 1; SELECT a FROM t"),
        ("postgres", "SELECT a FROM t LIMIT 1; DELETE FROM t RETURNING *"),
        ("postgres", "SELECT a FROM t LIMIT 1; SHOW ALL"),
        ("postgres", "SELECT a FROM t ORDER BY a FETCH FIRST 1 ROWS WITH TIES"),
        ("postgres", "SELECT dblink('a', 'b') LIMIT 1"),
        ("postgres", "DELETE FROM t"),
        ("sqlite", "SELECT a FROM t LIMIT -1"),
        ("sqlite", "SELECT a FROM t LIMIT 3, -1"),
        ("tsql", "SELECT TOP 5 PERCENT a FROM t"),
        ("tsql", "SELECT TOP 5 WITH TIES a FROM t ORDER BY a"),
        ("tsql", "SELECT a FROM t UNION SELECT TOP 3 a FROM u"),
        ("snowflake", "SELECT a FROM t UNION SELECT TOP 3 a FROM u"),
        ("bigquery", "FROM t |> LIMIT 1 |> CROSS JOIN u"),
        ("bigquery", "SELECT a FROM t LIMIT 1 |> CROSS JOIN u |> LIMIT 900"),
        ("duckdb", "SELECT a FROM t LIMIT 10%"),
        ("clickhouse", "SELECT a FROM t LIMIT 2 BY a"),
        ("clickhouse", "SELECT a FROM t LIMIT 2 OFFSET 1 BY a"),
        ("clickhouse", "SELECT a FROM t UNION ALL SELECT b FROM u LIMIT 3"),
    ],
)
def test_what_may_return_any_number_of_rows_has_no_limit(dialect, sql):
    assert limit_of(sql, dialect) is None


async def test_a_query_is_not_judged_by_the_limit_of_an_earlier_one_like_it(either):
    either.policy(
        DECLARED.format("postgres"),
        cedar="""permit (principal, action, resource)
                 when { context.facts has sql && context.facts.sql has limit && context.facts.sql.limit <= 100 };""",
        rego="package foresign\nallow if input.facts.sql.limit <= 100",
    )
    upstream = either.upstream("up", tool("query", command="string"))
    async with either.running() as foresign:
        for ending in "LIMIT 100", "LIMIT 101", "":
            await foresign.call("up.query", {"command": f"SELECT a FROM t {ending}"})
    assert upstream.calls == [{"command": "SELECT a FROM t LIMIT 100"}]
