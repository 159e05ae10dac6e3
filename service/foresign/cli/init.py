"""foresign init"""

import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foresign.cli.common import run, say
from foresign.errors import FileError, ForesignError
from foresign.model.text import readable_json

if TYPE_CHECKING:
    from foresign.setup.importing.upstreams import Imported

PACKAGE = Path(__file__).parent.parent
CHECKOUT = PACKAGE.parent.parent
PACKS = ("starter", "observe", "flow", "planned", "coding")
NEED_PLANS = ("planned",)

OWN_TOOLS = """\
[workspace]                  # the folder behind the built-in workspace.* tools
root = "workspace"
"""
NO_OWN_TOOLS = """\
# Foresign's own tools take room in every prompt. Set `enabled = true` for those that you want.
[workspace]                  # workspace.*, on this folder
root = "workspace"
enabled = false

[planning]                   # plans, and the tools that ask a model
enabled = {plans}

[checklist]                  # create_plan and its family
enabled = false
"""
CONFIG = """\
# Relative paths start at this file's folder. ${VAR} reads the environment.
# The pack is in policies/. The log and its signing key go in .foresign/: `foresign backup` saves them.

[stdio]                      # who is calling over standard input and output
principal = "agent"
groups = []

{own_tools}
# Put other MCP servers behind the gate, then tag their tools in policies/facts.toml.
# [upstreams.files]
# command = "npx"
# args = ["-y", "@modelcontextprotocol/server-filesystem", "/srv/docs"]
# path_root = "/srv/docs"    # where this server resolves relative paths
"""


class Engine(StrEnum):
    CEDAR = "cedar"
    REGO = "rego"


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put the files.")] = Path(),
    engine: Annotated[Engine, typer.Option(help="The policy language.")] = Engine.CEDAR,
    pack: Annotated[str, typer.Option(metavar="NAME", help=" or ".join(PACKS))] = "starter",
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Import the servers in an MCP client's file."),
    ] = None,
    probe: Annotated[bool, typer.Option(help="Start each imported server once, to suggest tags for its tools.")] = True,
    accept_tags: Annotated[
        bool, typer.Option("--accept-tags", help="Put the suggested tags, and shell and SQL arguments, in force.")
    ] = False,
) -> None:
    """Create a configuration and a policy pack to edit."""
    if accept_tags and not (source and probe):
        raise ForesignError("--accept-tags has nothing to accept", advice="give --from, and leave out --no-probe")
    if source:
        _init_from(source, folder, engine, pack, probe=probe, accepted=accept_tags)
        return
    config_file = create_project(folder, engine, pack)
    _announce(config_file, engine, pack)
    say("\nAdd this to your MCP client's server list:\n")
    say(readable_json({"mcpServers": {"foresign": _launch(config_file)}}))


def _init_from(source: Path, folder: Path, engine: Engine, pack: str, *, probe: bool, accepted: bool) -> None:
    from foresign.cli.import_report import print_client_entry, print_results
    from foresign.setup.importing.client_file import read_client_file
    from foresign.setup.importing.upstreams import as_toml, import_entries

    client = read_client_file(source)
    results = import_entries(client)
    if not (upstreams := [result for result in results if not result.left_out]):
        print_results(results)
        raise FileError(source, "has no server that can be imported", advice="mend one, or leave out --from")
    own_tools = NO_OWN_TOOLS.format(plans=str(pack in NEED_PLANS).lower())
    config_file = create_project(folder, engine, pack, as_toml(upstreams), own_tools)
    _announce(config_file, engine, pack)
    if probe:
        _suggest_tags(upstreams, config_file, accepted=accepted)
        config_file.write_text(_config_text(as_toml(upstreams), own_tools), encoding="utf-8")  # with what was learnt
    kept = ", but for plans" if pack in NEED_PLANS else ""
    say(f"Foresign's own tools are off{kept}. To turn them on, set `enabled = true` in {config_file}.")
    say()
    print_results(results)
    say("\n`foresign doctor` checks the result, once its variables are set.")
    print_client_entry(client, upstreams, _launch(config_file))


def _suggest_tags(upstreams: list["Imported"], config_file: Path, *, accepted: bool) -> None:
    from foresign.setup.importing.tags import suggest, write_suggestions
    from foresign.support.telemetry import configure_logging

    configure_logging("error")
    say("Starting each server once to read its tools. None is called.")
    found, facts_file = run(suggest(upstreams, config_file)), config_file.parent / "policies" / "facts.toml"
    if not (found.tags or found.declarations):
        return
    write_suggestions(found, facts_file, accepted=accepted)
    if accepted:
        say(f"The tags in {facts_file} are in force. Read them: those not marked `reviewed` rest on the server's word.")
    else:
        say(f"Review the tags suggested in {facts_file}: none counts until you delete its `#`.")
        say("To accept them all, import into a new folder with --accept-tags.")


def _announce(config_file: Path, engine: Engine, pack: str) -> None:
    say(f"Created {config_file}, and the {pack} pack in {engine.title()} under {config_file.parent / 'policies'}.")
    if engine is Engine.REGO:
        say("Rego needs OPA: run `foresign opa install` unless `opa` is on your PATH.")


def _launch(config_file: Path) -> dict[str, Any]:
    arguments = ["serve", "--config", str(config_file.absolute())]
    if (script := Path(sys.executable).with_name("foresign")).exists():
        return {"command": str(script), "args": arguments}
    return {"command": sys.executable, "args": ["-m", "foresign", *arguments]}


def create_project(folder: Path, engine: Engine, pack: str, upstreams: str = "", own_tools: str = OWN_TOOLS) -> Path:
    source, config_file, policies = pack_folder(pack), folder / "foresign.toml", folder / "policies"
    if config_file.exists() or (policies.exists() and any(policies.iterdir())):
        existing = config_file if config_file.exists() else policies
        raise FileError(existing, "already exists", advice="choose another folder: init never overwrites")
    for part in (engine.value, "cases"):
        shutil.copytree(source / part, policies / part, copy_function=shutil.copyfile)
    shutil.copyfile(source / "facts.toml", policies / "facts.toml")
    (folder / "workspace").mkdir(exist_ok=True)
    config_file.write_text(_config_text(upstreams, own_tools), encoding="utf-8")
    return config_file


def _config_text(upstreams: str, own_tools: str) -> str:
    return CONFIG.replace("{own_tools}", own_tools) + upstreams


def pack_folder(name: str) -> Path:
    if name not in PACKS:
        raise ForesignError(f"there is no pack {name!r}", advice=f"choose one of {', '.join(PACKS)}")
    shipped = PACKAGE / "packs" / name
    # An editable install has the packs only where the checkout keeps them.
    return shipped if shipped.is_dir() else CHECKOUT / ("policies" if name == "starter" else f"packs/{name}")
