"""foresign tools"""

import difflib
import json
import sys
from functools import partial
from typing import Annotated

import typer

from foresign.cli.log_access import administering, reading
from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from foresign.cli.output import print_json, say
from foresign.errors import CheckFailedError, ForesignError
from foresign.store import pins
from foresign.store.pins import Change


def diff(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    with reading(config_file) as connection:
        changes = pins.changed(connection)
    if as_json:
        print_json([vars(change) for change in changes])
    else:
        say("\n\n".join(map(_difference, changes)) or "No tool is held back.")


def accept(
    names: Annotated[list[str] | None, typer.Argument(metavar="[CAPABILITY]...", help="By default, all.")] = None,
    digest: Annotated[str | None, typer.Option(help="Accept only the definition with this digest.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    with administering(config_file) as (log, operator):
        with log.database.reading() as connection:
            changes = {
                change.capability: change
                for change in pins.changed(connection)
                if digest in (None, change.offered_digest)
            }
        if missing := [name for name in names or () if name not in changes]:
            raise ForesignError(f"{missing[0]} has no such change waiting", advice="see `foresign tools diff`")
        if not changes:
            say("No tool is held back.")
        for name in names or changes:
            say(_difference(changes[name]))
            if sys.stdin.isatty() and not typer.confirm("Accept this change?"):
                raise CheckFailedError(f"{name} stays held back")
            log.write(partial(pins.accept, change=changes[name], operator=operator))
            say(f"Accepted {name}. The earlier definition stays accepted until `foresign tools retire`.")


def retire(
    names: Annotated[list[str] | None, typer.Argument(metavar="[CAPABILITY]...", help="By default, all.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    with administering(config_file) as (log, operator):
        retired = log.write(partial(pins.retire_earlier, capabilities=names, operator=operator))
    say(f"Only the newest definition is accepted for: {', '.join(retired)}" if retired else "There is no earlier one.")


def _difference(change: Change) -> str:
    pinned, offered = (
        json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
        for definition in (change.pinned, change.offered)
    )
    labels = f"{change.capability} (pinned)", f"{change.capability} ({change.offered_digest})"
    return "\n".join(difflib.unified_diff(pinned, offered, *labels, lineterm=""))
