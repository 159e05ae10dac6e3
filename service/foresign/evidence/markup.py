"""HTML in which an agent's text stays text, and hides nothing."""

import json
import re
from datetime import datetime
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from foresign.model.text import is_invisible, plural, shorten, visible
from foresign.model.times import UNITS, in_words, when

# Runs of blank space can push the rest out of sight, and Greek or Cyrillic letters can pose as Latin ones.
GREEK_TWINS = "\u0391\u0392\u0395-\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a5\u03a7\u03b1\u03b3"
TWIN = f"[{GREEK_TWINS}\u03b9\u03ba\u03bd\u03bf\u03c1\u03c5\u03c7\u03f2\u03f3\u03f9\u0400-\u052f]"
PICTURE = "[\u00a9\u00ae\u203c\u2049\u2122-\u27bf\u2934\u2935\u2b05-\u2b55\U0001f000-\U0001faff]"
SUSPECT = re.compile(
    r"(?P<blank>[ \t\r\n]{80,}|\r?\n(?:[ \t]*\r?\n){3,})|(?P<line_end>\r?\n)"
    rf"|(?P<posing>(?<=[A-Za-z]){TWIN}{{1,20}}|{TWIN}{{1,20}}(?=[A-Za-z]))"
    rf"|(?P<emoji>{PICTURE}\ufe0f?(?:\u200d{PICTURE}\ufe0f?){{0,6}}|[0-9#*]\ufe0f\u20e3)"
    r"|[^\x20-\x7e\t]"
)
# Without it, a line that ends looks like one that wraps.
LINE_END = Markup('<span class="eol">{}↵</span>\n')


def environment(package: str) -> Environment:
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("foresign.evidence")]),
        autoescape=True,
        finalize=_spell_out,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        marked=marked, plural=plural, shorten=shorten, when=when, relative_to=relative_to, in_words=in_words
    )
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
        note = Markup("<mark>{} of blank space</mark>").format(plural(len(found), "character"))
        return LINE_END.format("").join([Markup(), note, Markup()]) if "\n" in found else note
    if match["line_end"]:
        return LINE_END.format("␍" * found.startswith("\r"))
    if match["emoji"]:
        return escape(found)
    if match["posing"]:
        return Markup("<mark>{} ({})</mark>").format(found, " ".join(f"U+{ord(letter):04X}" for letter in found))
    return Markup("<mark>U+{:04X}</mark>").format(ord(found)) if is_invisible(found) else escape(found)


def relative_to(time: str, now: datetime) -> str:
    seconds = (datetime.fromisoformat(time) - now).total_seconds()
    unit, size = next(((unit, size) for unit, size in UNITS if abs(seconds) >= size * 1.5), UNITS[-1])
    if unit == "second" and seconds <= 0:
        return "just now"
    amount = plural(round(abs(seconds) / size), unit)
    return f"in {amount}" if seconds > 0 else f"{amount} ago"
