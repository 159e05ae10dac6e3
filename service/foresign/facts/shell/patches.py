"""The files that a patch changes."""

import os
import re
import stat

from foresign.errors import ArgumentError

MAX_PATCH_BYTES = 8 * 1024 * 1024

PATCHERS = ("patch", "git apply", "git am")
HEADER = re.compile(
    r"^(?:(?:---|\+\+\+|rename (?:from|to)|copy to) ([^\t\r\n\0]+)|diff --git ([^\r\n\0]+))", re.MULTILINE
)
OCTAL = re.compile(rb"\\([0-3][0-7]{2})")


def patched_by(patch: str) -> list[str]:
    """Each name both with and without its first folder, which patchers drop whatever it is called."""
    names: list[str] = []
    for header, pair in HEADER.findall(patch):
        name = _unquoted(header or _second_of(pair))
        if name.split(" ")[0] != "/dev/null":
            names += [] if name.startswith(("a/", "b/")) else [name]
            names.append(name.partition("/")[2].lstrip("/"))
    return list(dict.fromkeys(filter(None, names)))


def _second_of(pair: str) -> str:
    """A binary patch, or one that changes only a mode, names its file nowhere else. The name may hold spaces."""
    first, second = pair[: len(pair) // 2], pair[len(pair) // 2 + 1 :]
    return second if first.partition("/")[2] == second.partition("/")[2] else pair.rpartition(" ")[2]


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    return OCTAL.sub(lambda code: bytes([int(code[1], 8)]), name.split('"')[1].encode()).decode(errors="replace")


def patched_by_file(path: str) -> list[str]:
    """Nothing unless it is a plain file, as a pipe would never answer."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            patch = file.read(MAX_PATCH_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except (OSError, ValueError):
        return []
    if len(patch) > MAX_PATCH_BYTES:
        raise ArgumentError(f"a file that may be a patch is larger than the limit of {MAX_PATCH_BYTES} bytes")
    return patched_by(patch.decode(errors="replace"))
