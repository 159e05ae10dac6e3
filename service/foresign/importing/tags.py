"""Suggesting tags. They are written as comments, because what a server says of itself grants nothing."""

import glob
import json
import re
from dataclasses import dataclass
from pathlib import Path

from foresign.app.assembly import probe
from foresign.config import Config
from foresign.errors import FileError
from foresign.files import read_text, validate
from foresign.importing.upstreams import Imported
from foresign.model.capability import Capability, Kind

# The gravest first, so that `get_and_delete` is not taken for a read.
VERBS = {
    "destructive": "delete remove drop destroy purge erase reset kill truncate revoke exec execute run send pay merge",
    "write": "write create add update edit set put insert append move rename commit upload save post push checkout",
    "read": "read get list search find show describe view status diff log lookup count",
}


@dataclass(frozen=True)
class Suggestion:
    capability: str
    tag: str
    evidence: str


async def suggest_tags(upstreams: list[Imported], config_file: Path) -> list[Suggestion]:
    """Start each upstream once, and add what came of it to its notes."""
    ready = {it.name: it for it in upstreams if _can_start(it, config_file)}
    registry = await probe(_config(list(ready.values()), config_file))
    suggestions = []
    for name, upstream in ready.items():
        server = registry.servers[name]
        if server.problem:
            upstream.notes.append(f"not reached, so no tags are suggested: {_redacted(server.problem, upstream)}")
            continue
        tools = [it.capability for it in server.bindings if it.capability.kind is not Kind.METHOD]
        found = [it for tool in tools if (it := _suggest(tool))]
        upstream.notes.append(f"tags suggested for {len(found)} of its {len(tools)} tools")
        upstream.notes += [f"{tool} is unusable: {reason}" for tool, reason in server.rejected.items()]
        suggestions += found
    return suggestions


def write_suggestions(suggestions: list[Suggestion], facts_file: Path) -> None:
    """Put each in its tag's list, so that deleting the `#` accepts it."""
    text = read_text(facts_file)
    if "\n[tags]\n" not in text:
        text += "\n[tags]\n" + "".join(f"{tag} = []\n" for tag in reversed(VERBS))
    for tag in VERBS:
        if lines := "".join(_as_comment(it) for it in suggestions if it.tag == tag):
            before, closing, remark, after = re.split(rf"^{tag} = \[(\]?) *(.*)", text, maxsplit=1, flags=re.MULTILINE)
            text = before + f"{tag} = [  {remark}".rstrip() + f"\n{lines}{closing}".rstrip() + after
    facts_file.write_text(text, encoding="utf-8")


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


def _suggest(capability: Capability) -> Suggestion | None:
    if not capability.tool.isprintable():
        return None
    hinted, named = _from_hints(capability), _from_name(capability)
    if hinted and named and hinted.tag != named.tag and "read" in (hinted.tag, named.tag):
        graver = named if hinted.tag == "read" else hinted
        return Suggestion(capability.name, graver.tag, f"in doubt: {hinted.evidence}, but {named.evidence}")
    return named if named and named.tag == "destructive" else hinted or named


def _from_hints(capability: Capability) -> Suggestion | None:
    hints = capability.definition.get("annotations") or {}
    if hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True:
        return Suggestion(capability.name, "destructive", "it claims to be destructive")
    if hints.get("readOnlyHint") is True:
        return Suggestion(capability.name, "read", "it claims to be read-only")
    if hints.get("destructiveHint") is False:
        return Suggestion(capability.name, "write", "it claims to change things without destroying any")
    if hints.get("readOnlyHint") is False:  # MCP's default for such a tool
        return Suggestion(capability.name, "destructive", "it claims to change things")
    return None


def _from_name(capability: Capability) -> Suggestion | None:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", capability.tool)]
    matches = ((tag, word) for tag, verbs in VERBS.items() for word in words if word in verbs.split())
    return next((Suggestion(capability.name, tag, f"its name says {word!r}") for tag, word in matches), None)


def _as_comment(suggestion: Suggestion) -> str:
    exactly = json.dumps(glob.escape(suggestion.capability), ensure_ascii=False)  # a tool may be named `*`
    return f"  # {exactly},  # {suggestion.evidence}\n"
