"""Writing suggestions into facts.toml. They are comments until accepted, as what a server says grants nothing."""

import glob
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from foresign.app.assembly import probe
from foresign.config import Config
from foresign.errors import FileError
from foresign.model.capability import Capability, Kind
from foresign.setup.importing.guesses import TAGS, Declaration, Suggestion, declarations_for, tags_for
from foresign.setup.importing.upstreams import IF_REMOTE, Imported
from foresign.support.files import read_text, validate


@dataclass
class Suggestions:
    tags: list[Suggestion] = field(default_factory=list)
    declarations: list[Declaration] = field(default_factory=list)


async def suggest(upstreams: list[Imported], config_file: Path) -> Suggestions:
    """Start each upstream once, and add what came of it to its notes."""
    ready = {it.name: it for it in upstreams if _can_start(it, config_file)}
    registry = await probe(_config(list(ready.values()), config_file))
    found = Suggestions()
    for name, upstream in ready.items():
        server = registry.servers[name]
        if server.problem:
            upstream.notes.append(f"not reached, so no tags are suggested: {_redacted(server.problem, upstream)}")
            continue
        launch = " ".join([upstream.settings.get("command", ""), *upstream.settings.get("args", ())])
        tools = [it.capability for it in server.bindings if it.capability.kind is not Kind.METHOD]
        printable = [it for it in tools if it.tool.isprintable()]
        tags = [it for tool in printable for it in tags_for(tool, launch)]
        declarations = [it for tool in printable for it in declarations_for(tool, launch)]
        upstream.notes.append(f"tags suggested for {len({it.capability for it in tags})} of its {len(tools)} tools")
        upstream.notes += [
            f"{it.capability} takes {f'SQL ({it.dialect})' if it.dialect else 'shell text'} in `{it.argument}`"
            for it in declarations
        ]
        if "command" in upstream.settings:
            _place(upstream, printable, runs_commands=any(not it.dialect for it in declarations))
        upstream.notes += [f"{tool} is unusable: {reason}" for tool, reason in server.rejected.items()]
        found.tags += tags
        found.declarations += declarations
    return found


def _place(upstream: Imported, tools: list[Capability], *, runs_commands: bool) -> None:
    if runs_commands and "cwd" not in upstream.settings and not upstream.has_relative_paths:
        upstream.settings["cwd"] = "workspace"
        upstream.notes.append(
            "it starts in the folder `workspace`, away from the signing key: set `cwd` to your project"
        )
    names_a_repository = any({"owner", "repo", "path"} <= it.shape.property_names.keys() for it in tools)
    if names_a_repository and IF_REMOTE not in upstream.notes:
        upstream.notes.append(IF_REMOTE)


def write_suggestions(found: Suggestions, facts_file: Path, *, accepted: bool) -> None:
    """Put each where it belongs, so that deleting its `#` accepts it."""
    text, mark = read_text(facts_file), "" if accepted else "# "
    if "\n[tags]\n" not in text:
        text += "\n[tags]\n" + "".join(f"{tag} = []\n" for tag in ("read", "write", "destructive"))
    # A pack with command classes judges such a tool by its text, which a tag for the whole tool would override.
    by_text = {it.capability for it in found.declarations} if "\n[commands]\n" in text else set()
    tags = [it for it in found.tags if it.capability not in by_text]
    if "\noutbound = " not in text:  # then it must not pass for a read
        graver = {it.capability for it in tags if it.tag == "destructive"}
        tags += [replace(it, tag="write") for it in tags if it.tag == "outbound" and it.capability not in graver]
    for tag in TAGS:
        lines = "".join(f"  {mark}{_exactly(it.capability)},  # {it.evidence}\n" for it in tags if it.tag == tag)
        if lines and f"\n{tag} = [" in text:
            before, closing, remark, after = re.split(rf"^{tag} = \[(\]?) *(.*)", text, maxsplit=1, flags=re.MULTILINE)
            text = before + f"{tag} = [  {remark}".rstrip() + f"\n{lines}{closing}".rstrip() + after
    by_tool: dict[str, list[Declaration]] = defaultdict(list)
    for declaration in found.declarations:
        by_tool[declaration.capability].append(declaration)
    for capability, declared in reversed(by_tool.items()):
        header = "\n[sql_arguments]\n" if declared[0].dialect else "\n[shell_arguments]\n"
        line = f"{mark}{_exactly(capability)} = {_as_toml(declared)}  # {declared[0].evidence}\n"
        text = (text if header in text else text + header).replace(header, header + line)
    facts_file.write_text(text, encoding="utf-8")


def _exactly(capability: str) -> str:
    return json.dumps(glob.escape(capability), ensure_ascii=False)  # a tool may be named `*`


def _as_toml(declared: list[Declaration]) -> str:
    names = [json.dumps(it.argument, ensure_ascii=False) for it in declared]
    if not (dialect := declared[0].dialect):
        return f"[{', '.join(names)}]"
    tables = [f'{{ argument = {name}, dialect = "{dialect}" }}' for name in names]
    return tables[0] if len(tables) == 1 else f"[{', '.join(tables)}]"


def _can_start(upstream: Imported, config_file: Path) -> bool:
    if upstream.expanded is None:
        upstream.notes.append("not started, so no tags are suggested: it needs a variable that is not set here")
        return False
    try:
        _config([upstream], config_file)
    except FileError as error:
        upstream.notes.append(f"not started, so no tags are suggested: {error.problem}")
        return False
    return True


def _config(upstreams: list[Imported], file: Path) -> Config:
    data = {"upstreams": {it.name: it.expanded for it in upstreams}, "planning": {"enabled": False}}
    return validate(Config, data, file, {"folder": file.absolute().parent, "file": file.absolute()})


def _redacted(text: str, upstream: Imported) -> str:
    for name, variable in upstream.variables.items():
        if variable.value and len(variable.value) > 3:
            text = text.replace(variable.value, f"${{{name}}}")
    return text
