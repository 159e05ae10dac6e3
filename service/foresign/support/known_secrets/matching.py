"""Finding known secrets in JSON values. They are kept in memory alone."""

from __future__ import annotations

import json
import os
import re
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

MASK = "[redacted:credential]"
# Of Foresign's tokens only hashes are kept, and a signing key may be another installation's.
OWN_FORM = re.compile(r"fsg_[A-Za-z0-9_-]{43}|PRIVATE\+KEY\+[!-*,-~]{1,100}\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44}")
FORM_STARTS = ("fsg_", "PRIVATE+KEY+")
# A text is searched for this much of each secret. One that is no longer than this must also stand as a word.
HEAD = 12
LABEL_REACH = 200
COLOUR = r"(?:\x1b|\\u001b)\[[\d;]*[mK]"
ESCAPED_SEPARATOR = r"(?:\\[nrt]|%[0-9A-Fa-f]{2}|" + COLOUR + r")\Z"
# Quotes, a sign or a blank, and the line's number where the label is a file's name.
AFTER_LABEL = r"""(?:[:-]\d+)?[\s\\"'\]=:>|-]++\Z"""
LINE_START, LINE_END = re.compile(r"""(?:\A|\n) ?["']?\Z"""), re.compile(r"""["']?(?:[\r\n]|\Z)""")

Secret = namedtuple("Secret", ["value", "labels", "mask", "as_line"], defaults=[(), MASK, False])
"""One with labels could be any word, so it is masked only straight after one of them, as in `PASSWORD=swordfish`.

With `as_line`, it is also masked where it is a line by itself, as `cut -d= -f2` leaves it.
"""


class KnownSecrets:
    """One thread may add to it while others mask."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._by_head: dict[str, list[Secret]] = {}
        self._renewed: dict[str, tuple[frozenset[Secret], frozenset[Secret]]] = {}
        self.add(secrets)

    def add(self, secrets: Iterable[Secret]) -> None:
        self._keep({*self._spellings(), *_spelt_out(secrets)})

    def renew(self, name: str, secrets: Iterable[Secret]) -> None:
        """For those that are replaced every hour. The ones before the last are forgotten, or they would pile up."""
        older, last = self._renewed.get(name, (frozenset(), frozenset()))
        if (new := frozenset(_spelt_out(secrets))) and new != last:
            self._renewed[name] = last, new
            in_use = {secret for pair in self._renewed.values() for generation in pair for secret in generation}
            self._keep((self._spellings() - older) | in_use)

    def _spellings(self) -> set[Secret]:
        return {secret for secrets in self._by_head.values() for secret in secrets}

    def _keep(self, spellings: set[Secret]) -> None:
        by_head: dict[str, list[Secret]] = {}
        for secret in spellings:
            by_head.setdefault(secret.value[:HEAD], []).append(secret)
        self._by_head = by_head

    def __bool__(self) -> bool:
        return bool(self._by_head)

    def without(self, value: Any) -> Any:
        return self.mask(value)[0]

    def mask(self, value: Any, *, shows_syntax: bool = False) -> tuple[Any, list[str]]:
        """Return the value, which is the very same object if it holds no secret, and what was masked in it.

        Anybody can make up a text of a token's form. With `shows_syntax`, it cannot hide the start of an SQL comment.
        """
        everything = "\0".join(texts_in(value))
        present = {head: secrets for head, secrets in self._by_head.items() if head in everything}
        if not present and not any(start in everything for start in FORM_STARTS):
            return value, []
        found: list[str] = []

        def masked(name: str, text: str) -> str:
            parts, done = [], 0
            spans = [*_spans_by_form(text, shows_syntax=shows_syntax), *_spans_by_value(name, text, present)]
            for start, end, mask in sorted(spans, key=lambda span: (span[0], -span[1])):
                if start >= done:
                    parts += [text[done:start], mask]
                    found.append(text[start:end])
                done = max(done, end)
            return "".join([*parts, text[done:]])

        shown = _rebuilt(value, "", masked)
        return shown if found else value, found


def _spelt_out(secrets: Iterable[Secret]) -> Iterator[Secret]:
    return (secret._replace(value=spelling) for secret in secrets for spelling in _spellings_of(secret.value))


def _spellings_of(value: str) -> set[str]:
    """As it is, in JSON text, in a Python error, and in a link."""
    in_link = re.sub(r"[^A-Za-z0-9_.~-]", lambda sign: "%" + sign[0].encode(errors="replace").hex("%").upper(), value)
    in_json = json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]
    return {value, *in_json, repr(value)[1:-1], in_link} - {""}


def _spans_by_form(text: str, *, shows_syntax: bool) -> Iterator[tuple[int, int, str]]:
    for found in OWN_FORM.finditer(text):
        parts = re.compile(r"(?:[^-]|-(?!-)(?<!--))+").finditer(text, *found.span()) if shows_syntax else [found]
        yield from ((*part.span(), MASK) for part in parts)


def _spans_by_value(name: str, text: str, by_head: dict[str, list[Secret]]) -> Iterator[tuple[int, int, str]]:
    for head, secrets in by_head.items():
        start = -1
        while (start := text.find(head, start + 1)) >= 0:
            for secret in secrets:
                end = start + len(os.path.commonprefix([secret.value, text[start : start + len(secret.value)]]))  # noqa: RUF071
                is_cut_short = text.startswith(("…", "..."), end)
                if (end - start == len(secret.value) or is_cut_short) and _stands_out(secret, name, text, start, end):
                    yield start, end, secret.mask


def _stands_out(secret: Secret, name: str, text: str, start: int, end: int) -> bool:
    if len(secret.value) > HEAD and not secret.labels:
        return True
    before = text[max(start - LABEL_REACH, 0) : start]
    if text[end : end + 1].isalnum() or (before[-1:].isalnum() and not re.search(ESCAPED_SEPARATOR, before[-20:])):
        return False
    if not secret.labels or (secret.as_line and LINE_START.search(before) and LINE_END.match(text, end)):
        return True
    labels = "|".join(map(re.escape, secret.labels))
    lead = re.sub(COLOUR, "", before) if start else f"{name}="
    return bool(re.search(f"(?i)(?:{labels}){AFTER_LABEL}", lead))


def texts_in(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(node := pending.pop(), str):
            yield node
        elif isinstance(node, dict):
            pending += (*node, *node.values())
        elif isinstance(node, list | tuple):
            pending += node


def _rebuilt(value: Any, name: str, change: Callable[[str, str], str]) -> Any:
    if isinstance(value, dict):
        rebuilt = {}
        for position, (key, member) in enumerate(value.items(), 1):
            shown = change("", key)
            is_taken = shown != key and (shown in rebuilt or shown in value)
            rebuilt[f"{shown} ({position})" if is_taken else shown] = _rebuilt(member, key, change)
        return rebuilt
    if isinstance(value, list | tuple):
        return [_rebuilt(item, name, change) for item in value]
    return change(name, value) if isinstance(value, str) else value
