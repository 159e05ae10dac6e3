"""foresign policy check and foresign policy catalogue"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    OutputOption,
    check_output,
    print_json,
    run,
    say,
    warn,
)
from foresign.cli.policy.setting import CatalogueOption, PackOption, settings, tools_for
from foresign.errors import FileError
from foresign.model.text import plural, visible

if TYPE_CHECKING:
    from foresign.config import Config
    from foresign.model.pack_source import PackSource
    from foresign.workbench.catalogue import Catalogue
    from foresign.workbench.check.findings import Finding


def check(
    pack: PackOption = None,
    catalogue: CatalogueOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Find syntax errors, misspelt names, wrong types and rules with no effect, against the tools' real schemas."""
    findings = run(_findings(settings(config_file, pack), catalogue))
    errors = sum(finding.severity == "error" for finding in findings)
    failed = bool(findings if strict else errors)
    if as_json:
        print_json({"ok": not failed, "findings": [vars(finding) for finding in findings]})
    else:
        summary = f"{plural(errors, 'error')}, {plural(len(findings) - errors, 'warning')}."
        say("\n".join([*(visible(str(finding)) for finding in findings), summary]))
    raise typer.Exit(int(failed))


async def _findings(config: "Config", catalogue: Path | None) -> list["Finding"]:
    from foresign.policy.source import read_source
    from foresign.workbench.check.checker import check_with_cases
    from foresign.workbench.check.findings import Finding

    try:
        source = read_source(config.policy.dir)
    except FileError as error:
        return [Finding.of(error)]
    tools = await tools_for(config, catalogue)
    tools.require_all()
    findings = await check_with_cases(source, tools, config)
    if source.ending_in(".cedar") and not any(it.severity == "error" for it in findings):
        findings += _idle_rules(source, tools, config)
    return findings


def _idle_rules(source: "PackSource", tools: "Catalogue", config: "Config") -> list["Finding"]:
    from foresign.workbench import proofs

    if lacking := tools.lacking(config):  # a rule may have its effect on their tools alone
        warn(f"Rules that have no effect were not looked for, as the catalogue has no tool of {', '.join(lacking)}.")
        return []
    if not proofs.is_installed():
        warn(f"Rules that have no effect were not looked for. To add that, run {proofs.INSTALL}.")
        return []
    from foresign.workbench.proofs.lints import idle_rules

    try:
        return list(idle_rules(source, tools))
    except TimeoutError:
        warn("Rules that have no effect may have been missed, as the solver ran out of time.")
        return []


def catalogue(
    output: OutputOption,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Save the upstreams' tool definitions, for `check` and `test` to use where the upstreams cannot run."""
    from foresign.support.files import replacing

    config = settings(config_file)
    if config.policy.dir.resolve() not in output.resolve().parents or output.suffix != ".json":
        check_output(output, config)
    tools = run(tools_for(config, None))
    tools.require_all()
    with replacing(output) as file:
        file.write(tools.as_catalogue())
