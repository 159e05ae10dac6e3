"""A glob under `[external]` declares endless tools, but a pack can tell only a few kinds of them apart."""

import re
import string
from collections import deque
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial

from foresign.errors import ForesignError

PIECE = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)
LETTERS = "x" + string.ascii_letters + string.digits + "_.-"
MAX_STATES = 20_000

Remainders = frozenset[tuple[int, tuple[str, ...]]]
"""Each glob's number, with every part of it that may be left to match."""


def one_of_each_kind(declared: str, selectors: Iterable[str]) -> list[str]:
    """Names that fit the declared glob: the shortest for each set of selectors that such a name can fit."""
    server = declared.partition(".")[0]
    globs = enumerate([declared, *sorted(set(selectors))])
    start = frozenset((number, tuple(PIECE.findall(glob))) for number, glob in globs)
    for letter in f"{server}.":
        start = _after(start, letter)
    pieces = {piece for _, rest in start for piece in rest}
    # Letters that fit the same pieces are alike, so one of them stands for all.
    letters = {frozenset(filter(partial(fnmatchcase, letter), pieces)): letter for letter in reversed(LETTERS)}
    names: dict[frozenset[int], str] = {}
    seen, waiting = set[Remainders](), deque([(f"{server}.", start)])
    while waiting:
        name, state = waiting.popleft()
        for letter in sorted(letters.values(), key=LETTERS.index):
            if (left := _after(state, letter)) in seen or not any(number == 0 for number, _ in left):
                continue
            if len(seen) >= MAX_STATES:
                raise ForesignError(f"the pack's globs split {declared} in too many ways", advice="list its tools")
            seen.add(left)
            waiting.append((name + letter, left))
            if 0 in (fitted := frozenset(number for number, rest in left if set(rest) <= {"*"})):
                names.setdefault(fitted, name + letter)
    return list(names.values())


def _after(state: Remainders, letter: str) -> Remainders:
    found = set()
    for number, rest in state:
        for at, piece in enumerate(rest):
            if piece == "*":
                found.add((number, rest[at:]))
                continue
            if piece == letter or (len(piece) > 1 and fnmatchcase(letter, piece)) or piece == "?":
                found.add((number, rest[at + 1 :]))
            break
    return frozenset(found)
