"""Writing a new project: a configuration, and a copy of one of the shipped packs."""

import shutil
from enum import StrEnum
from pathlib import Path

from foresign.errors import FileError, ForesignError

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


def create_project(folder: Path, engine: Engine, pack: str, upstreams: str = "", own_tools: str = OWN_TOOLS) -> Path:
    source, config_file, policies = pack_folder(pack), folder / "foresign.toml", folder / "policies"
    if config_file.exists() or (policies.exists() and any(policies.iterdir())):
        existing = config_file if config_file.exists() else policies
        raise FileError(existing, "already exists", advice="choose another folder: init never overwrites")
    for part in (engine.value, "cases"):
        shutil.copytree(source / part, policies / part, copy_function=shutil.copyfile)
    shutil.copyfile(source / "facts.toml", policies / "facts.toml")
    (folder / "workspace").mkdir(exist_ok=True)
    config_file.write_text(config_text(upstreams, own_tools), encoding="utf-8")
    return config_file


def config_text(upstreams: str, own_tools: str) -> str:
    return CONFIG.replace("{own_tools}", own_tools) + upstreams


def pack_folder(name: str) -> Path:
    if name not in PACKS:
        raise ForesignError(f"there is no pack {name!r}", advice=f"choose one of {', '.join(PACKS)}")
    shipped = PACKAGE / "packs" / name
    # An editable install has the packs only where the checkout keeps them.
    return shipped if shipped.is_dir() else CHECKOUT / ("policies" if name == "starter" else f"packs/{name}")
