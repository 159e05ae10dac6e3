"""Writing a new project: a configuration, a shipped pack as its base, and the user's own files."""

from collections.abc import Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from foresign import __version__
from foresign.errors import FileError, ForesignError
from foresign.facts.base_facts import written_facts
from foresign.model.pack_source import BASE_FOLDER, BASE_MANIFEST, MANIFEST_FILE, PackSource
from foresign.policy.base import passages_of
from foresign.policy.source import base_digests, read_source
from foresign.setup.own_files import own_files
from foresign.support.files import parse_toml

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
    source, config_file, policies = shipped_pack(pack, engine), folder / "foresign.toml", folder / "policies"
    if config_file.exists() or (policies.exists() and any(policies.iterdir())):
        existing = config_file if config_file.exists() else policies
        raise FileError(existing, "already exists", advice="choose another folder: init never overwrites")
    last_rule = [passage.name for passage in passages_of(source) if passage.is_rule][-1]
    write_files(policies, base_files(pack, engine) | own_files(engine, written_facts(source), last_rule))
    (folder / "workspace").mkdir(exist_ok=True)
    config_file.write_text(config_text(upstreams, own_tools), encoding="utf-8")
    return config_file


def config_text(upstreams: str, own_tools: str) -> str:
    return CONFIG.replace("{own_tools}", own_tools) + upstreams


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def base_files(name: str, engine: str) -> dict[str, str]:
    pack = shipped_pack(name, engine)
    fields = {"name": name, "version": __version__, **base_digests(pack)}
    manifest = "# Edit nothing in this folder: `foresign policy upgrade` replaces it.\n"
    manifest += "".join(f'{key} = "{value}"\n' for key, value in fields.items())
    texts = {MANIFEST_FILE: manifest, **pack.files, **pack.cases}
    return {f"{BASE_FOLDER}/{file}": text for file, text in texts.items()}


def origin_of_base(source: PackSource) -> tuple[str, Engine]:
    """The shipped pack's name and language, from what is left of a base that may be half written."""
    for name in PACKS:
        for engine in Engine:
            if f"{BASE_FOLDER}/{engine}/{name}.{engine}" in source.files:
                return name, engine
    with suppress(FileError):
        if (named := parse_toml(source.files.get(BASE_MANIFEST, ""), BASE_MANIFEST).get("name")) in PACKS:
            return str(named), Engine.REGO if source.company.ending_in(".rego") else Engine.CEDAR
    advice = "if the files are your own, rename the folder; otherwise copy it from a new `foresign init`"
    raise FileError(source.folder / BASE_FOLDER, "is not one of the shipped packs", advice=advice)


def shipped_pack(name: str, engine: str) -> PackSource:
    both = read_source(pack_folder(name))
    files = {file: text for file, text in both.files.items() if file.endswith((".toml", f".{engine}"))}
    return PackSource(both.folder, files, both.cases)


def pack_folder(name: str) -> Path:
    if name not in PACKS:
        raise ForesignError(f"there is no pack {name!r}", advice=f"choose one of {', '.join(PACKS)}")
    shipped = PACKAGE / "packs" / name
    # An editable install has the packs only where the checkout keeps them.
    return shipped if shipped.is_dir() else CHECKOUT / ("policies" if name == "starter" else f"packs/{name}")
