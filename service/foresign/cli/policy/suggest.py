"""foresign policy suggest"""

from pathlib import Path
from typing import Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    PrincipalOption,
    SinceOption,
    UntilOption,
    check_output,
    say,
)
from foresign.cli.init import Engine
from foresign.cli.policy.setting import settings
from foresign.errors import CheckFailedError, FileError
from foresign.model.text import plural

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
    """Draft a least-privilege pack, with cases, from the calls that ran. No model is involved."""
    from foresign.app.assembly import built_in_capabilities
    from foresign.policy.facts_file import FactsFile
    from foresign.store.log import open_log
    from foresign.store.records import scan
    from foresign.store.selection import Selection
    from foresign.workbench import suggest as drafting
    from foresign.workbench.cases import as_yaml
    from foresign.workbench.recorded import DECISIONS, Recorded

    config = settings(config_file)
    check_output(output, config)
    with open_log(config) as log, log.database.reading() as connection:
        selection = Selection.parse(log.clock(), since=since, until=until, principal=principal)
        recorded = Recorded(connection, built_in_capabilities(config))
        habits, left_out = drafting.observe(recorded, scan(connection, DECISIONS, *selection.conditions))
        if not habits:
            raise CheckFailedError(
                "no call has run yet", advice="watch some traffic under `foresign init --pack observe`"
            )
        facts = FactsFile.of(recorded.source(recorded.in_force))
    write_rules = drafting.as_cedar if engine is Engine.CEDAR else drafting.as_rego
    draft = {
        "facts.toml": drafting.facts_for(habits, facts),
        f"{engine}/suggested.{engine}": write_rules(habits, guards_secrets="secret" in facts.paths),
        "cases/suggested.yaml": as_yaml(drafting.cases_for(habits, facts, config)),
    }
    _write(output, draft)
    say(f"Drafted {plural(len(habits), 'allow rule')} in {output}. Its cases hold recorded arguments.")
    for reason, calls in left_out.most_common():
        say(f"Left out, {plural(calls, 'call')}: {reason}.")
    say(f"Next: foresign policy replay --candidate {output}")


def _write(folder: Path, draft: dict[str, str]) -> None:
    from foresign.files import replacing

    if any(str(it.relative_to(folder)) not in DRAFTED for it in folder.rglob("*") if it.is_file()):
        raise FileError(folder, "holds files that are not an earlier draft", advice="choose another folder")
    for name in DRAFTED:
        if name in draft:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as file:
                file.write(draft[name])
        else:
            (folder / name).unlink(missing_ok=True)
