"""How much of a call was fixed before anything untrusted was read, and so cannot have been written by it."""

from foresign.facts.declared.destinations import (
    Destination,
    given_destinations,
    is_aimed,
    may_hide_destination,
    origin_of,
)
from foresign.facts.declared.paths import find_paths
from foresign.facts.fact import Cost, Fact, FactContext, list_of, one_of
from foresign.model.history import Origin
from foresign.model.references import from_outputs, literal_part, steps_used

PARTS = ("call", "destinations", "arguments")


def _planned(context: FactContext) -> list[str]:
    if (template := context.call.as_planned) is None:
        parts = list(context.machine.recorded("planned") or ())
    elif not any(steps_used(template)):
        parts = list(PARTS)
    else:
        unplanned = context.once(_unplanned_destinations)
        is_known = unplanned is not None and all(
            origin_of(destination, context) in (Origin.LISTED, Origin.TRUSTED) for destination in unplanned
        )
        parts = ["call", "destinations"] if is_known else ["call"]
    context.machine.notes["planned"] = parts
    return parts


def _unplanned_destinations(context: FactContext) -> set[Destination] | None:
    """Those that earlier steps' output supplied. None if it supplied a path, a command, SQL or an argument in doubt."""
    if (template := context.call.as_planned) is None:
        return None
    profile, supplied = context.profile, from_outputs(template, context.call.arguments)
    unpacked = {name: value for name, value in context.unpacked.items() if name in supplied}
    derived = context.with_arguments(supplied, unpacked)
    is_code = supplied.keys() & {*profile.shell_arguments, *(sql.argument for sql in profile.sql_arguments)}
    if is_code or find_paths(derived, profile.path_arguments).candidates:
        return None
    if profile.destination_arguments is None:  # then any argument could be the one that says where it goes
        is_open = (
            may_hide_destination(derived.interpretations) if context.once(is_aimed) else "outbound" in profile.tags
        )
        if is_open:
            return None
    written = given_destinations(context.with_arguments(literal_part(template), {}))
    literal = {destination for destination in written if destination.kind != "unparsed"}
    return set(given_destinations(derived)) - literal


FACTS = [
    Fact(
        "planned",
        "[What a plan fixed](../policy/plans.md) before anything untrusted was read: any of `call`, "
        "`destinations` and `arguments`",
        lambda _: list_of(one_of("planned part", PARTS)),
        _planned,
        Cost.HISTORY,
        is_steady=True,
        prepare=_unplanned_destinations,
    )
]
