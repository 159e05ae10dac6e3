"""The dialects that sqlglot reads. They are listed here as it takes a tenth of a second to load."""

from foresign.errors import did_you_mean

DIALECTS = frozenset(
    """athena bigquery clickhouse databricks dax doris dremio drill druid duckdb dune exasol fabric hive materialize
    mysql oracle postgres presto prql redshift risingwave snowflake solr spark spark2 sqlite starrocks tableau teradata
    trino tsql""".split()  # noqa: SIM905
)
OTHER_NAMES = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "sqlserver": "tsql"}


def dialect_named(name: str) -> str:
    """As sqlglot names it."""
    if (dialect := OTHER_NAMES.get(name.lower(), name.lower())) not in DIALECTS:
        advice = did_you_mean(name, [*OTHER_NAMES, *sorted(DIALECTS)]) or "name one such as postgres, mysql or sqlite"
        raise ValueError(f"there is no SQL dialect {name!r}; {advice}")
    return dialect
