"""foresign policy suggest"""

from pathlib import Path
from typing import Annotated

import typer
import uvloop

from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, PrincipalOption, SinceOption, UntilOption
from foresign.cli.output import check_output, say
from foresign.cli.policy.common import load_policy_config
from foresign.errors import CheckFailedError
from foresign.facts.facts_file import FactsFile
from foresign.model.clock import system_clock
from foresign.model.text import plural
from foresign.setup.project import Engine
from foresign.store.log import open_to_read
from foresign.store.records import scan
from foresign.store.selection import Selection
from foresign.workbench.catalogue import built_in_capabilities
from foresign.workbench.recorded import DECISIONS, Recorded
from foresign.workbench.suggest import KEPT, draft_pack, observe, write_draft


def suggest(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="An earlier draft there is replaced.")
    ] = Path("suggested"),
    engine: Annotated[Engine, typer.Option(help="The policy language.")] = Engine.CEDAR,
    since: SinceOption = None,
    until: UntilOption = None,
    principal: PrincipalOption = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    config = load_policy_config(config_file)
    check_output(output, config)
    with open_to_read(config) as database, database.reading() as connection:
        selection = Selection.parse(system_clock(), since=since, until=until, principal=principal)
        recorded = Recorded(connection, built_in_capabilities(config))
        if not recorded.in_force:
            raise _nothing_ran()
        in_force = recorded.source(recorded.in_force)
        entries = scan(connection, DECISIONS, *selection.conditions)
        habits, left_out = observe(recorded, entries, FactsFile.of(in_force).paths)
    if not habits:
        raise _nothing_ran()
    write_draft(output, draft := uvloop.run(draft_pack(habits, in_force, engine, config)))
    say(f"Drafted {plural(len(habits), 'allow rule')} in {output}. Its cases hold recorded arguments.")
    say("They replace the allow rules in force and have none of their conditions, so they may allow more. Review them.")
    if any(name.startswith(f"{KEPT}/") for name in draft):
        say(f"The deny, approval and redact rules in force are in {output / KEPT}.")
    for reason, calls in left_out.most_common():
        say(f"Left out, {plural(calls, 'call')}: {reason}.")
    say(f"Next: foresign policy replay --candidate {output}")


def _nothing_ran() -> CheckFailedError:
    return CheckFailedError("no call has run yet", advice="watch some traffic under `foresign init --pack observe`")
