"""foresign init"""

import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from foresign.cli.common import readable_json, say
from foresign.errors import FileError, ForesignError

PACKAGE = Path(__file__).parent.parent
CHECKOUT = PACKAGE.parent.parent
PACKS = ("starter", "observe")

CONFIG = """\
# Relative paths start at this file's folder. ${VAR} reads the environment.
state_dir = ".foresign"      # the log and its signing key: keep it private, and back it up

[policy]
dir = "policies"

[stdio]                      # who is calling over standard input and output
principal = "agent"
groups = []

[workspace]                  # the folder behind the built-in workspace.* tools
root = "workspace"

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
) -> None:
    """Create a configuration and a policy pack to edit."""
    config_file = create_project(folder, engine, pack)
    say(f"Created {config_file}, and the {pack} pack in {engine.title()} under {folder / 'policies'}.")
    if engine is Engine.REGO:
        say("Rego needs OPA: run `foresign opa install` unless `opa` is on your PATH.")
    say("\nAdd this to your MCP client's server list:\n")
    entry = {"command": sys.executable, "args": ["-m", "foresign", "serve", "--config", str(config_file.absolute())]}
    if (script := Path(sys.executable).with_name("foresign")).exists():
        entry = {"command": str(script), "args": entry["args"][2:]}
    say(readable_json({"mcpServers": {"foresign": entry}}))


def create_project(folder: Path, engine: Engine, pack: str) -> Path:
    source, config_file, policies = pack_folder(pack), folder / "foresign.toml", folder / "policies"
    if config_file.exists() or (policies.exists() and any(policies.iterdir())):
        existing = config_file if config_file.exists() else policies
        raise FileError(existing, "already exists", advice="choose another folder: init never overwrites")
    for part in (engine.value, "cases"):
        shutil.copytree(source / part, policies / part, copy_function=shutil.copyfile)
    shutil.copyfile(source / "facts.toml", policies / "facts.toml")
    (folder / "workspace").mkdir(exist_ok=True)
    config_file.write_text(CONFIG, encoding="utf-8")
    return config_file


def pack_folder(name: str) -> Path:
    if name not in PACKS:
        raise ForesignError(f"there is no pack {name!r}", advice=f"choose one of {', '.join(PACKS)}")
    shipped = PACKAGE / "packs" / name
    # An editable install has the packs only where the checkout keeps them.
    return shipped if shipped.is_dir() else CHECKOUT / ("policies" if name == "starter" else f"packs/{name}")
