"""A call's arguments as an approver needs them: what matters first, an edit as a difference, and nothing buried."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from foresign.model.text import plural, snake_case, to_json

SHORT = 300
MAX_MEMBERS, MAX_ITEMS, MAX_DEPTH = 40, 5, 3
MAX_COMPARED = 500
"""Comparing takes time that grows with the square of the number of pieces."""
CONTEXT = 60
FIRST = [
    re.compile(rf"(?:^|_)(?:{words})s?(?:_|$)")
    for words in (
        "command|cmd|script|sql|query|statement",
        "amount|total|price|sum|currency",
        "payee|to|cc|bcc|recipient|iban|account|url|host|channel",
        "path|file|filename|cwd|dir|directory",
    )
]
OLD = re.compile(r"old(_?(?:string|str|text|content|source))", re.IGNORECASE)


@dataclass(frozen=True)
class Cut:
    """It stands for what the inbox leaves out."""

    start: str
    rest: str


@dataclass(frozen=True)
class Edit:
    pieces: list[tuple[str, str]]
    """Each is `same`, `removed`, `added` or `skipped`, with its text."""
    texts: dict[str, str]


def arranged(value: Any, *, whole: bool, depth: int = 0) -> Any:
    if isinstance(value, str):
        is_cut = not whole and len(value) > SHORT
        return Cut(value[:SHORT], plural(len(value) - SHORT, "more character")) if is_cut else value
    if not isinstance(value, dict | list):
        return value
    if not whole and depth > MAX_DEPTH:
        return Cut("", plural(len(value), "member"))
    room = None if whole else MAX_ITEMS if isinstance(value, list) or depth else MAX_MEMBERS
    rest = [Cut("", plural(len(value) - room, "more member"))] if room and len(value) > room else []
    if isinstance(value, list):
        return [arranged(item, whole=whole, depth=depth + 1) for item in value[:room]] + rest
    members = sorted(_with_edits(value).items() if whole else value.items(), key=_rank)
    return {
        **{name: arranged(member, whole=whole, depth=depth + 1) for name, member in islice(members, room)},
        **({"…": rest[0]} if rest else {}),
    }


def _rank(member: tuple[str, Any]) -> tuple[bool, int]:
    name, value = member
    rank = next((at for at, words in enumerate(FIRST) if words.search(snake_case(name[:64]))), len(FIRST))
    return rank > 0 and (isinstance(value, Edit) or len(to_json(value)) > SHORT), rank


def _with_edits(members: dict[str, Any]) -> dict[str, Any]:
    shown = dict(members)
    for old in filter(OLD.fullmatch, members):
        new, before = f"new{old[3:]}", members[old]
        if isinstance(before, str) and isinstance(after := members.get(new), str) and f"{old} → {new}" not in members:
            shown.pop(old), shown.pop(new, None)
            shown[f"{old} → {new}"] = Edit(list(_difference(before, after)), {old: before, new: after})
    return shown


def _difference(before: str, after: str) -> Iterator[tuple[str, str]]:
    old, new = (re.findall(r"\w+|\r\n|.", text, re.DOTALL) for text in (before, after))
    start = _common_length(old, new)
    end = _common_length(old[start:][::-1], new[start:][::-1])
    yield from _unchanged("".join(old[:start]))
    tail, old, new = "".join(old[len(old) - end :]), old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > MAX_COMPARED:
        old, new = ("".join(pieces).splitlines(keepends=True) for pieces in (old, new))
    if max(len(old), len(new)) > MAX_COMPARED:
        old, new = ["".join(old)], ["".join(new)]
    for kind, *places in SequenceMatcher(None, old, new).get_opcodes():
        removed, added = "".join(old[places[0] : places[1]]), "".join(new[places[2] : places[3]])
        changes = [change for change in (("removed", removed), ("added", added)) if change[1]]
        yield from _unchanged(added) if kind == "equal" else changes
    yield from _unchanged(tail)


def _common_length(old: list[str], new: list[str]) -> int:
    differences = (at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differences, min(len(old), len(new)))


def _unchanged(text: str) -> list[tuple[str, str]]:
    if len(text) <= 3 * CONTEXT:
        return [("same", text)]
    skipped = plural(len(text) - 2 * CONTEXT, "unchanged character")
    return [("same", text[:CONTEXT]), ("skipped", skipped), ("same", text[-CONTEXT:])]
