"""The files that a patch changes."""

import os
import re
import stat

from foresign.errors import ArgumentError

MAX_PATCH_BYTES = 8 * 1024 * 1024

PATCHERS = ("patch", "git apply", "git am")
PATCHED = re.compile(r'^(?:---|\+\+\+|rename (?:from|to)|copy to) (?!/dev/null\s)"?(?:[ab]/)?([^\t\r\n"\0]+)', re.MULTILINE)


def patched_by_file(path: str) -> list[str]:
    """Nothing unless it is a plain file, as a pipe would never answer."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            patch = file.read(MAX_PATCH_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except (OSError, ValueError):
        return []
    if len(patch) > MAX_PATCH_BYTES:
        raise ArgumentError(f"a file that may be a patch is larger than the limit of {MAX_PATCH_BYTES} bytes")
    return PATCHED.findall(patch.decode(errors="replace"))
