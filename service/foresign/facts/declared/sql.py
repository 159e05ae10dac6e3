"""What the SQL in a call's declared arguments would do."""

from foresign.errors import ArgumentError
from foresign.facts.fact import MAX_DOUBTS, TEXT, Fact, FactContext, list_of, one_of, record_of, text_like
from foresign.model.text import JsonObject, leaves

MAX_LENGTH = 256 * 1024
OPERATIONS = ("read", "write", "schema", "admin", "opaque")


def _sql(subject: FactContext) -> JsonObject | None:
    if not (declared := subject.profile.sql_arguments):
        return None
    from foresign.facts.sql.statements import Reading, read  # only a pack that declares SQL loads the parser

    given = {it: [leaf for each in subject.readings for _, leaf in leaves(each.get(it.argument))] for it in declared}
    if sum(len(str(value)) for values in given.values() for value in values) > MAX_LENGTH:
        raise ArgumentError(f"the SQL is longer than the limit of {MAX_LENGTH} characters")
    found = Reading()
    for argument, values in given.items():
        read(list(map(str, values)), argument.dialect, found)
    found.conclude(subject.facts_file.sql.harmless)
    return {
        "operations": sorted(found.operations | ({"opaque"} if found.doubts else set())),
        "tables": sorted(found.tables),
        "functions": sorted(found.functions),
        "doubts": list(found.doubts)[:MAX_DOUBTS],
    }


MEMBERS = {"operations": list_of(one_of("SQL operation", OPERATIONS))}
MEMBERS |= dict.fromkeys(("tables", "functions"), list_of(text_like("[^A-Z]+", "in lower case")))
MEMBERS["doubts"] = list_of(TEXT)
FACTS = [
    Fact(
        "sql",
        "[What its SQL would do](sql.md): `operations`, `tables` and `functions`. Absent unless it is declared.",
        lambda _: record_of("field of sql", MEMBERS),
        _sql,
        steady_members=("operations",),
        is_optional=True,
        shown=("operations", "tables", "doubts"),
        told=("doubts",),
        is_searched=True,
    )
]
