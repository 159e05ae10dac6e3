"""foresign approvals"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    group,
    opened,
    print_fields,
    print_json,
    print_table,
    say,
)
from foresign.model.text import readable_json, shorten

app = group("Answer calls that are held for a person.")

IdArgument = Annotated[str, typer.Argument(metavar="ID")]
ReasonOption = Annotated[str | None, typer.Option(help="Kept in the log. The agent is told a rejection's reason.")]


@app.command("list")
def list_requests(
    everything: Annotated[bool, typer.Option("--all", help="Include answered and expired requests.")] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the requests that await an answer."""
    from foresign.approvals.requests import find, is_pending

    with opened(config_file) as (_, log), log.database.reading() as connection:
        now = log.clock()
        requests = find(connection, now) if everything else find(connection, now, is_pending(now))
    if as_json:
        print_json([request.as_json() for request in requests])
    elif not requests:
        say("No requests are waiting.")
    else:
        rows = [(it.id, it.state, it.principal, it.capability, it.needs, shorten(it.arguments, 60)) for it in requests]
        print_table(("ID", "STATE", "PRINCIPAL", "CAPABILITY", "VOTES", "ARGUMENTS"), rows)


@app.command()
def show(approval_id: IdArgument, config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show one request with its exact arguments."""
    from foresign.approvals.requests import get

    with opened(config_file) as (_, log), log.database.reading() as connection:
        request = get(connection, log.clock(), approval_id)
    if as_json:
        print_json(request.as_json())
        return
    votes = [f"{vote.voter} {'approved' if vote.approves else 'rejected'}" for vote in request.votes]
    print_fields(
        {
            "Request": f"{request.id} ({request.state})",
            "Principal": request.principal,
            "Capability": request.capability,
            "Rules": ", ".join(request.rules),
            "Reason": request.reason,
            "Votes": "; ".join([request.needs, *votes]),
            "Expires": request.expires,
        }
    )
    say("\n" + readable_json(request.as_json()["arguments"]))


@app.command()
def approve(
    approval_id: IdArgument,
    reason: ReasonOption = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Approve a request. The call runs once, when the agent repeats it."""
    _answer(config_file, approval_id, reason, approves=True, as_json=as_json)


@app.command()
def reject(
    approval_id: IdArgument,
    reason: ReasonOption = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Reject a request, or take back an approval that has not been used."""
    _answer(config_file, approval_id, reason, approves=False, as_json=as_json)


def _answer(config_file: Path, approval_id: str, reason: str | None, *, approves: bool, as_json: bool) -> None:
    from foresign.approvals.voting import vote
    from foresign.identity.operator import operator

    with opened(config_file) as (config, log):
        voter = operator(log.database, config)
        request = log.write(partial(vote, approval_id=approval_id, voter=voter, approves=approves, reason=reason))
    if as_json:
        print_json(request.as_json())
    else:
        say(f"{request.id} is {request.state}: {request.capability} for {request.principal} ({request.needs}).")
