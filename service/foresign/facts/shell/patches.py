"""The files that a patch changes."""

import re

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
