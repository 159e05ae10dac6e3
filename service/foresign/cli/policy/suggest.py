"""foresign policy suggest"""

from pathlib import Path
from typing import Annotated

import typer
import uvloop

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    PrincipalOption,
    SinceOption,
    UntilOption,
    check_output,
    say,
)
from foresign.cli.policy.setting import settings
from foresign.config import Config
from foresign.errors import CheckFailedError, FileError
from foresign.facts.facts_file import FactsFile
from foresign.model.clock import system_clock
from foresign.model.pack_source import PackSource
from foresign.model.text import plural
from foresign.policy.source import is_pack_file
from foresign.setup.project import Engine
from foresign.store.log import open_to_read
from foresign.store.records import scan
from foresign.store.selection import Selection
from foresign.support.files import replacing
from foresign.workbench import suggest as drafting
from foresign.workbench.cases import as_yaml
from foresign.workbench.catalogue import built_in_capabilities
from foresign.workbench.offline_judge import offline_judge
from foresign.workbench.recorded import DECISIONS, Recorded
from foresign.workbench.restrictions import restrictions_of
from foresign.workbench.suggest import Habit, observe

KEPT = "kept"
DRAFTED = ("facts.toml", "cedar/suggested.cedar", "rego/suggested.rego", "cases/suggested.yaml")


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
    config = settings(config_file)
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
    _write(output, draft := uvloop.run(_draft(habits, in_force, engine, config)))
    say(f"Drafted {plural(len(habits), 'allow rule')} in {output}. Its cases hold recorded arguments.")
    say("They replace the allow rules in force and have none of their conditions, so they may allow more. Review them.")
    if any(name.startswith(f"{KEPT}/") for name in draft):
        say(f"The deny, approval and redact rules in force are in {output / KEPT}.")
    for reason, calls in left_out.most_common():
        say(f"Left out, {plural(calls, 'call')}: {reason}.")
    say(f"Next: foresign policy replay --candidate {output}")


def _nothing_ran() -> CheckFailedError:
    return CheckFailedError("no call has run yet", advice="watch some traffic under `foresign init --pack observe`")


async def _draft(habits: list["Habit"], in_force: "PackSource", engine: Engine, config: "Config") -> dict[str, str]:
    async with offline_judge(in_force, config) as bench:
        cases = [case async for case in drafting.cases_for(habits, bench)]
    write_rules = drafting.as_cedar if engine is Engine.CEDAR else drafting.as_rego
    kept = restrictions_of(in_force)
    return {
        **{f"{KEPT}/{name}": text for name, text in kept.items()},
        "facts.toml": drafting.facts_for(habits, in_force),
        f"{engine}/suggested.{engine}": write_rules(habits),
        "cases/suggested.yaml": as_yaml(cases),
    }


def _write(folder: Path, draft: dict[str, str]) -> None:
    earlier = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    if not all(name in DRAFTED or (name.startswith(f"{KEPT}/") and is_pack_file(name)) for name in earlier):
        raise FileError(folder, "holds files that are not an earlier draft", advice="choose another folder")
    for name, text in draft.items():  # the rules that restrict come first, in case this is cut short
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as file:
            file.write(text)
    for name in earlier - draft.keys():
        (folder / name).unlink()
