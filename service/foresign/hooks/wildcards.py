"""The files on this machine that a pattern matches."""

import glob
from itertools import islice

from foresign.hooks import HookError

MAX_MATCHES = 4000


def files_matching(pattern: str, *, at_any_depth: bool = False) -> list[str]:
    found = glob.iglob(pattern.replace("[^", "[!"), recursive=at_any_depth)
    if len(matches := list(islice(found, MAX_MATCHES + 1))) > MAX_MATCHES:
        raise HookError(f"a wildcard matches more than the limit of {MAX_MATCHES} files")
    return matches
