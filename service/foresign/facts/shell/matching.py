"""The files that a shell would put in place of a word with wildcards."""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase

from foresign.errors import ArgumentError

MAX_LOOKED_AT = 20_000


class Matching:
    """It keeps count of what it has looked at, so one serves one call. `glob.glob` has no such bound."""

    def __init__(self) -> None:
        self._looked_at = 0

    def files(self, folder: str, glob: str) -> list[str]:
        found = ["/" if glob.startswith("/") else folder]
        for part in filter(None, glob.split("/")):
            is_literal = not re.search(r"[*?[]", part)
            found = [
                os.path.join(it, name) for it in found for name in ([part] if is_literal else self._names(it, part))
            ]
        return list(filter(os.path.lexists, found))

    def _names(self, folder: str, part: str) -> list[str]:
        names = [".", ".."] if part.startswith(".") else []  # sh and older bash match these too
        with suppress(OSError, ValueError), os.scandir(folder) as entries:
            for entry in entries:
                self._looked_at += 1
                if self._looked_at > MAX_LOOKED_AT:
                    raise ArgumentError(f"its wildcards search more than the limit of {MAX_LOOKED_AT} files")
                if part.startswith(".") or not entry.name.startswith("."):
                    names.append(entry.name)
        return [name for name in names if fnmatchcase(name, part)]
