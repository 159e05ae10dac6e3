"""Following symlinks. `os.path.realpath` takes time quadratic in a path's depth, and gives up in silence."""

import errno
import os
import re
import stat
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from foresign.errors import ArgumentError

MAX_NESTED_LINKS = 40
MAX_NAME_BYTES = 255
HAS_OTHER_SPELLINGS = re.compile(r"[^\0-\x7f]|[K;`]")  # such as the Kelvin sign for K


@dataclass(eq=False)
class _Entry:
    """A real file or folder."""

    path: str
    parent: "_Entry | None" = None
    leads: dict[str, "_Place | None"] = field(default_factory=dict)
    """Where each name in it leads. None if it has no such name."""


_Place = tuple[_Entry, list[str]]
"""The last entry that exists on the way, and the names after it."""


class Links:
    """It looks at each name once, so one serves one call."""

    def __init__(self, *, is_lenient: bool = False) -> None:
        self._root = _Entry("")
        self._is_lenient = is_lenient
        self._spellings: dict[_Entry, dict[str, str]] = {}

    def leads_of(self, path: str) -> list[str]:
        """For a name that is not there, some servers take an entry that is the same in Unicode's normal form."""
        leads = [self.resolve(path), *([self._lenient.resolve(path)] if HAS_OTHER_SPELLINGS.search(path) else [])]
        return list(dict.fromkeys(leads))

    @cached_property
    def _lenient(self) -> "Links":
        return Links(is_lenient=True)

    def resolve(self, path: str) -> str:
        entry, rest = self._walk(self._root, path if path.startswith("/") else f"{os.getcwd()}/{path}", 0)
        return "/".join([entry.path, *rest]) or "/"

    def _walk(self, entry: _Entry, path: str, depth: int) -> _Place:
        rest: list[str] = []
        entry = self._root if path.startswith("/") else entry
        for name in path.split("/"):
            if name == "..":
                entry = entry if rest else entry.parent or entry
                del rest[-1:]
            elif name and name != ".":
                if not rest and (place := self._step(entry, name, depth)):
                    entry, rest = place[0], [*place[1]]
                else:
                    rest.append(name)
        return entry, rest

    def _step(self, entry: _Entry, name: str, depth: int) -> _Place | None:
        if name not in entry.leads:
            entry.leads[name] = None  # and so a loop ends where it began
            entry.leads[name] = self._look(entry, name, depth) or self._look_alike(entry, name, depth)
        return entry.leads[name]

    def _look_alike(self, entry: _Entry, name: str, depth: int) -> _Place | None:
        if not (self._is_lenient and HAS_OTHER_SPELLINGS.search(name)):
            return None
        if entry not in self._spellings:
            self._spellings[entry] = {}
            with suppress(OSError):
                self._spellings[entry] = {unicodedata.normalize("NFC", it): it for it in os.listdir(entry.path or "/")}
        other = self._spellings[entry].get(unicodedata.normalize("NFC", name))
        return self._step(entry, other, depth) if other else None

    def _look(self, entry: _Entry, name: str, depth: int) -> _Place | None:
        path = f"{entry.path}/{name}"
        try:
            if not stat.S_ISLNK(os.lstat(path).st_mode):
                return _Entry(path, entry), []
            target = os.readlink(path)
        except OSError as error:
            # Through symlinks, a short path can lead deeper than any one look can reach.
            if error.errno == errno.ENAMETOOLONG and len(name.encode(errors="replace")) <= MAX_NAME_BYTES:
                raise ArgumentError("a path leads too deep to be followed") from None
            return None
        except ValueError:
            return None
        if depth >= MAX_NESTED_LINKS:
            raise ArgumentError(f"a path leads through more than the limit of {MAX_NESTED_LINKS} nested symlinks")
        return self._walk(entry, target, depth + 1)
