"""What the SQL in a call's declared arguments would do."""

from foresign.errors import ArgumentError
from foresign.facts.fact import MAX_DOUBTS, TEXT, WHOLE, Fact, FactContext, list_of, one_of, record_of, text_like
from foresign.model.text import JsonObject, leaves

MAX_LENGTH = 256 * 1024
MAX_ROWS = 10**15
OPERATIONS = ("read", "write", "schema", "admin", "opaque")


def _sql(context: FactContext) -> JsonObject | None:
    if not (declared := context.profile.sql_arguments):
        return None
    from foresign.facts.sql.statements import SqlEffects, read  # sqlglot is slow to load

    queries = [
        (str(value), declaration.dialect)
        for declaration in declared
        for arguments in context.interpretations
        for _, value in leaves(arguments.get(declaration.argument))
    ]
    if sum(len(text) for text, _ in queries) > MAX_LENGTH:
        raise ArgumentError(f"the SQL is longer than the limit of {MAX_LENGTH} characters")
    found = SqlEffects()
    for text, dialect in queries:
        read(text, dialect, found)
    found.conclude(context.facts_file.sql.harmless)
    is_limited = "read" in found.operations and not found.doubts and found.most_rows <= MAX_ROWS
    return {
        "operations": sorted(found.operations | ({"opaque"} if found.doubts else set())),
        "tables": sorted(found.tables),
        "functions": sorted(found.functions),
        "doubts": list(found.doubts)[:MAX_DOUBTS],
        **({"limit": int(found.most_rows)} if is_limited else {}),
    }


MEMBERS = {"operations": list_of(one_of("SQL operation", OPERATIONS))}
MEMBERS |= dict.fromkeys(("tables", "functions"), list_of(text_like("[^A-Z]+", "in lower case")))
MEMBERS |= {"doubts": list_of(TEXT), "limit": {**WHOLE, "minimum": 0}}
FACTS = [
    Fact(
        "sql",
        "[What its SQL would do](../policy/sql.md): `operations`, `tables`, `functions` and `limit`. Absent "
        "unless `[sql_arguments]` declares the argument.",
        lambda _: record_of("field of sql", MEMBERS, optional=["limit"]),
        _sql,
        steady_members=("operations",),
        is_optional=True,
        shown=("operations", "tables", "doubts"),
        told_to_caller=("doubts",),
        is_searched=True,
    )
]
