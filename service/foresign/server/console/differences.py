"""How one pack's files differ from another's, line by line. Whatever is left out is counted or linked to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile

from foresign.model.text import plural

CONTEXT_LINES = 3
MAX_COMPARED_LINES = 3000
"""Comparing takes time that grows with the square of the number of lines."""
MAX_PAGE_CHARACTERS = 100_000


@dataclass(frozen=True)
class FileDifference:
    name: str
    change: str
    pieces: list[tuple[str, str]] | None
    """Each is `same`, `removed`, `added` or `skipped`, with its text. None if it needs a page of its own."""
    is_coarse: bool = False
    """Whether the lines from the first change to the last were too many to match up."""


def differences(before: Mapping[str, str], after: Mapping[str, str], only: str = "") -> Iterator[FileDifference]:
    """The one file that `only` names is given whole, whatever its size."""
    room = MAX_PAGE_CHARACTERS
    for name in [only] if only else sorted({*before, *after}):
        if before.get(name) == after.get(name):
            continue
        change = "added" if name not in before else "changed" if name in after else "removed"
        old, new = (files.get(name, "").splitlines(keepends=True) for files in (before, after))
        start = _common_length(old, new)
        end = _common_length(old[start:][::-1], new[start:][::-1])
        head, tail = old[:start], old[len(old) - end :]
        old, new = old[start : len(old) - end], new[start : len(new) - end]
        size = sum(map(len, (*head[-CONTEXT_LINES:], *old, *new, *tail[:CONTEXT_LINES])))
        if size > room and not only:
            yield FileDifference(name, change, None)
            continue
        room -= size
        is_coarse = bool(old and new) and max(len(old), len(new)) > MAX_COMPARED_LINES
        middle = _replaced(old, new) if is_coarse else _compared(old, new)
        pieces = [*_unchanged(head, first=0), *middle, *_unchanged(tail, last=0)]
        yield FileDifference(name, change, [piece for piece in pieces if piece[1]], is_coarse)


def _common_length(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _compared(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        removed, added = old[old_start:old_end], new[new_start:new_end]
        yield from _unchanged(added) if kind == "equal" else _replaced(removed, added)


def _replaced(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    return [("removed", "".join(old)), ("added", "".join(new))]


def _unchanged(lines: list[str], first: int = CONTEXT_LINES, last: int = CONTEXT_LINES) -> list[tuple[str, str]]:
    """Only the first and last few, which stand beside a change."""
    if (skipped := len(lines) - first - last) <= 1:
        return [("same", "".join(lines))]
    shown = "".join(lines[:first]), "".join(lines[first + skipped :])
    return [("same", shown[0]), ("skipped", plural(skipped, "unchanged line")), ("same", shown[1])]
