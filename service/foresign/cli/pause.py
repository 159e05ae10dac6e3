"""foresign pause and foresign resume"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    PrincipalOption,
    administering,
    print_json,
    say,
    warn,
)
from foresign.errors import ForesignError, did_you_mean
from foresign.model.capability import BUILT_IN_SERVERS

if TYPE_CHECKING:
    from foresign.store.log import Log

UpstreamOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only the calls to this upstream.")]
ReasonOption = Annotated[str | None, typer.Option(help="Kept in the log. Agents are told a pause's reason.")]


def pause(
    principal: PrincipalOption = None,
    upstream: UpstreamOption = None,
    reason: ReasonOption = None,
    only_list: Annotated[bool, typer.Option("--list", help="Show what is paused, and change nothing.")] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Deny every new call, at once and in every process. Calls that are already running finish."""
    from foresign.store import pauses

    target = _target(principal, upstream)
    with administering(config_file) as (log, operator):
        if not only_list:
            _check_names(log, config_file, principal, upstream)
            log.write(partial(pauses.pause, target=target, reason=reason, operator=operator))
        _report(log, as_json)


def resume(
    principal: PrincipalOption = None,
    upstream: UpstreamOption = None,
    reason: ReasonOption = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Lift the pause that the same options set."""
    from foresign.store import pauses

    target = _target(principal, upstream)
    with administering(config_file) as (log, operator):
        log.write(partial(pauses.resume, target=target, reason=reason, operator=operator))
        if not as_json:
            say(f"Resumed: {target}.")
        _report(log, as_json)


def _target(principal: str | None, upstream: str | None) -> str:
    from foresign.store.pauses import target_of

    if principal and upstream:
        raise ForesignError("give --principal or --upstream, not both")
    if any(name is not None and not (name and name.isprintable()) for name in (principal, upstream)):
        raise ForesignError("the name is empty or unprintable")
    return target_of(principal, upstream)


def _check_names(log: "Log", config_file: Path, principal: str | None, upstream: str | None) -> None:
    """A misspelt name would stop nothing, at the worst moment."""
    from foresign.config import load_config
    from foresign.store.log import RECORD
    from foresign.store.records import newest

    servers = {*load_config(config_file, needs=()).upstreams, *BUILT_IN_SERVERS}
    if upstream and upstream not in servers:
        raise ForesignError(f"there is no upstream {upstream!r}", advice=did_you_mean(upstream, servers))
    with log.database.reading() as connection:
        if principal and not newest(connection, RECORD.c.principal == principal, limit=1):
            warn(f"warning: {principal} has never made a call, so check the spelling")


def _report(log: "Log", as_json: bool) -> None:
    from foresign.store.pauses import in_force

    with log.database.reading() as connection:
        paused = list(in_force(connection).values())
    if as_json:
        print_json([vars(it) for it in paused])
        return
    for it in paused:
        say(f"Paused: {it.target}, by {it.operator} at {it.since[:19]}Z" + (f": {it.reason}" if it.reason else "."))
    if not paused:
        say("Nothing is paused.")
