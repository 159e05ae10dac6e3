"""foresign history"""

from functools import partial
from typing import Annotated

import typer

from foresign.cli.log_access import administering, reading
from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from foresign.cli.output import print_json, print_table, say
from foresign.gate.history import stored
from foresign.model.clock import system_clock


def list_scopes(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    with reading(config_file) as connection:
        found = stored.scopes(connection, system_clock())
    if as_json:
        print_json(found)
    elif not found:
        say("No scope has any tags.")
    else:
        rows = [(scope["scope"], scope["principal"], ", ".join(scope["tags"])) for scope in found]
        print_table(("SCOPE", "PRINCIPAL", "TAGS"), rows)


def clear(
    name: Annotated[str, typer.Argument(metavar="SCOPE", help="A scope, or a principal for all of its scopes.")],
    counters: Annotated[
        bool, typer.Option("--counters", help="Instead, set this principal's counters to zero.")
    ] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    with administering(config_file) as (log, operator):
        if counters:
            log.write(partial(stored.reset_counters, principal=name, operator=operator))
            print_json([{"principal": name}]) if as_json else say(f"The counters of {name} are at zero.")
            return
        cleared = log.write(partial(stored.clear, name=name, operator=operator))
    if as_json:
        print_json(cleared)
    else:
        say("\n".join(f"Cleared {', '.join(scope['tags'])} from {scope['scope']}." for scope in cleared))
