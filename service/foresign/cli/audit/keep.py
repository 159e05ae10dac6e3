"""foresign audit rotate-key and erase"""

from typing import Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    CapabilityOption,
    ConfigOption,
    JsonOption,
    PrincipalOption,
    SinceOption,
    administering,
    print_json,
    progress,
    say,
)
from foresign.errors import ForesignError
from foresign.model.text import plural


def rotate_key(
    prepare: Annotated[bool, typer.Option("--prepare", help="Only write the next key, to copy to replicas.")] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Sign with a new key from now on. The old key vouches for it, so auditors keep the one that they have."""
    from foresign.store import rotation

    with administering(config_file) as (log, operator):
        if prepare:
            say(f"Copy {rotation.prepare(log)} to the same place on each replica, then run this without --prepare.")
            return
        rotation.rotate(log, operator)
        print_json({"key": str(log.key.verifier)}) if as_json else print(log.key.verifier)


def erase(
    since: SinceOption = None,
    until: Annotated[
        str | None, typer.Option("--before", "--until", metavar="TIME", help="A UTC date or time, or such as 90d ago.")
    ] = None,
    principal: PrincipalOption = None,
    capability: CapabilityOption = None,
    record: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=2**62, help="Only this record's call, or this export's search text."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every call.")] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Remove arguments and results for good, from plans and approvals too. The log still verifies."""
    from foresign.evidence import erasure
    from foresign.store.selection import Selection

    with administering(config_file) as (log, operator), progress("Erasing") as advance:
        selection = Selection.parse(log.clock(), since=since, until=until, principal=principal, capability=capability)
        if everything == bool(record is not None or selection.as_json()):
            raise ForesignError("say what to erase: either some filters, or --all")
        erased = erasure.erase(log, selection, operator, record, advance)
        erasure.purge(log, thorough=True)
    print_json({"records": erased}) if as_json else say(f"Erased the details of {plural(erased, 'record')}.")
