"""HTML in which an agent's text stays text, and hides nothing."""

import json
import re
from datetime import datetime
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from foresign.model.text import is_invisible, plural, shorten, visible

# Runs of blank space can push the rest out of sight, and Greek or Cyrillic letters can pose as Latin ones.
SUSPECT = re.compile(
    r"(?P<blank>[ \t\n]{80,}|\n(?:[ \t]*\n){3,})"
    r"|(?P<posing>(?<=[A-Za-z])[\u0370-\u052f]{1,20}|[\u0370-\u052f]{1,20}(?=[A-Za-z]))"
    r"|[^\x20-\x7e\n\t]"
)
UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def environment(package: str) -> Environment:
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("foresign.web")]),
        autoescape=True,
        finalize=_spell_out,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(marked=marked, plural=plural, shorten=shorten, when=when, relative_to=relative_to)
    templates.filters.update(number="{:,}".format, literal=json.dumps, words=lambda name: name.replace("_", " "))
    return templates


def _spell_out(value: Any) -> Any:
    """Applied to everything that a template prints."""
    return visible(value, keep="\n\t") if isinstance(value, str) and not isinstance(value, Markup) else value


def marked(text: str) -> Markup:
    """The text, with what the eye would miss pointed out."""
    parts, position = [], 0
    for match in SUSPECT.finditer(text):
        parts += [escape(text[position : match.start()]), _mark(match)]
        position = match.end()
    return Markup().join([*parts, escape(text[position:])])


def _mark(match: re.Match[str]) -> Markup:
    found = match[0]
    if match["blank"]:
        return Markup("<mark>{} of blank space</mark>").format(plural(len(found), "character"))
    if match["posing"]:
        return Markup("<mark>{} ({})</mark>").format(found, " ".join(f"U+{ord(letter):04X}" for letter in found))
    return Markup("<mark>U+{:04X}</mark>").format(ord(found)) if is_invisible(found) else escape(found)


def when(time: str) -> str:
    return time[:19].replace("T", " ")


def relative_to(time: str, now: datetime) -> str:
    seconds = (datetime.fromisoformat(time) - now).total_seconds()
    unit, size = next((it for it in UNITS if abs(seconds) >= it[1] * 1.5), UNITS[-1])
    if unit == "second" and seconds <= 0:
        return "just now"
    amount = plural(round(abs(seconds) / size), unit)
    return f"in {amount}" if seconds > 0 else f"{amount} ago"
