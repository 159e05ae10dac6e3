"""foresign policy upgrade"""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from foresign.cli.options import DEFAULT_CONFIG, ConfigOption
from foresign.cli.output import say
from foresign.cli.policy.common import CatalogueOption, PackOption, load_policy_config, tools_for
from foresign.cli.policy.replay import replay
from foresign.config import Config
from foresign.errors import CheckFailedError, FileError, ForesignError
from foresign.model.decision import Decision
from foresign.model.pack_source import PackSource
from foresign.model.text import visible
from foresign.policy.source import base_fault, read_source
from foresign.setup.upgrade import differences, put_in_place, staged, upgraded
from foresign.workbench.cases import cases_of
from foresign.workbench.catalogue import Catalogue
from foresign.workbench.check.checker import check_with_cases
from foresign.workbench.check.findings import errors_in
from foresign.workbench.offline_judge import offline_judge


def upgrade(
    pack: PackOption = None,
    catalogue: CatalogueOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    config = load_policy_config(config_file, pack)
    old = read_source(config.policy.dir, with_any_base=True)
    new, notes = upgraded(old)
    if new == old:
        say(f"The base of {old.folder} is the installed one. Nothing was changed.")
        return
    for note in notes:
        say(visible(note))
    uvloop.run(_check_and_compare(old, new, config, catalogue))
    try:
        with staged(old, new) as copy:
            if not pack:
                _replay_recent_calls(copy, config_file)
            if dry_run:
                say("Nothing was changed.")
                return
            kept = put_in_place(copy, old.folder)
    except OSError as error:
        advice = "nothing was changed; upgrade a copy in a folder that you may write"
        raise FileError(old.folder, f"cannot be replaced ({error.strerror or error})", advice=advice) from None
    say(f"Upgraded {old.folder}. The old folder is kept as {kept}.")


async def _check_and_compare(old: PackSource, new: PackSource, config: Config, catalogue: Path | None) -> None:
    tools = await tools_for(config, catalogue)
    if errors := errors_in(await check_with_cases(new, tools, config)):
        if not (old.base or base_fault(old)):  # a move changes the lines, so those on disk are the better guide
            errors = errors_in(await check_with_cases(old, tools, config)) or errors
        for error in errors:
            say(visible(str(error)))
        raise CheckFailedError("the upgraded pack would be refused, so nothing was changed", advice="mend the above")
    if base_fault(old):
        return  # it decided nothing
    changes = [*differences(old, new), *[line async for line in _decided_otherwise(old, new, tools, config)]]
    say("What changes:" if changes else "No rule, list or case's decision changes.")
    for change in changes:
        say(visible(f"  {change}"))


async def _decided_otherwise(old: PackSource, new: PackSource, tools: Catalogue, config: Config) -> AsyncIterator[str]:
    cases = {case.name: case for part in (old.base, old.own, new.base, new.own) if part for _, case in cases_of(part)}
    async with offline_judge(old, config) as before, offline_judge(new, config) as after:
        for name, case in cases.items():
            try:
                trial = case.as_trial(tools, config)
            except ForesignError:
                continue  # no such capability here
            was, now = [_described((await judge.judge(trial))[0]) for judge in (before, after)]
            if was != now:
                yield f"case     {name}: was {was}, now {now}"


def _described(decision: Decision) -> str:
    masks = f", masking {', '.join(sorted(decision.masked_classes))}" if decision.masked_classes else ""
    return f"{decision.effect} by {', '.join(sorted(decision.rules)) or decision.cause}{masks}"


def _replay_recent_calls(candidate: Path, config_file: Path) -> None:
    say("The calls of the last seven days:")
    try:
        replay(candidate, since="7d", config_file=config_file)
    except ForesignError as error:
        say(visible(f"None was replayed: {error.message}."))
