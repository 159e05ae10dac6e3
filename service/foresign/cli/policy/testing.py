"""foresign policy test"""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from foresign.cli.output import check_output, print_json, say
from foresign.cli.policy.common import CatalogueOption, PackOption, load_policy_config, tools_for, vet
from foresign.config import Config
from foresign.errors import CheckFailedError
from foresign.model.text import visible
from foresign.policy.rules import Rule
from foresign.policy.source import read_source
from foresign.support.files import replacing
from foresign.workbench.cases import cases_of
from foresign.workbench.offline_judge import offline_judge
from foresign.workbench.testing import Result, as_junit, run_cases, run_rego_tests


def run_tests(
    pack: PackOption = None,
    catalogue: CatalogueOption = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results as JUnit XML too.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail if no case reaches some rule.")] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    config = load_policy_config(config_file, pack)
    results, unreached = uvloop.run(_results(config, catalogue))
    counts = Counter(result.status for result in results)
    if junit:
        check_output(junit, config)
        with replacing(junit) as file:
            file.write(as_junit(results))
    is_empty = counts["skipped"] == len(results)
    failed = bool(is_empty or counts["failed"] or counts["broken"] or (strict and unreached))
    if as_json:
        print_json({"ok": not failed, "results": list(map(vars, results)), "unreached": list(map(vars, unreached))})
    elif not is_empty:
        for result in results:
            if result.problem:
                say(visible(f"{result.status.upper()}  {result.file}: {result.name}: {result.problem}"))
        for rule in unreached:
            say(visible(f"{rule.file}:{rule.line}: no case reaches the rule {rule.id}"))
        say(", ".join(f"{count} {status}" for status, count in sorted(counts.items())) + ".")
    if is_empty:
        advice = "`foresign policy eval --as-case` writes one"
        raise CheckFailedError(f"there are no cases in {config.policy.dir / 'cases'}", advice=advice)
    raise typer.Exit(int(failed))


async def _results(config: Config, catalogue: Path | None) -> tuple[list[Result], list[Rule]]:
    source = read_source(config.policy.dir)
    cases, base_cases = cases_of(source), cases_of(source.base) if source.base else []
    tools = await tools_for(config, catalogue, {case.capability.partition(".")[0] for _, case in cases})
    await vet(source, config, tools, catalogue, [case.capability for _, case in cases])
    async with offline_judge(source, config) as offline:
        results, unreached = await run_cases(cases, offline, tools)
        results += await run_rego_tests(offline)
    if base := source.base:  # held against the base alone, so that a deliberate change does not fail them
        async with offline_judge(base, config) as offline:
            results += (await run_cases(base_cases, offline, tools))[0]
        unreached = [rule for rule in unreached if not Path(rule.file).is_relative_to(base.folder)]
    return results, unreached
