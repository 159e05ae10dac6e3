"""Keeping the log and its key out of any git repository that they lie in, now or later."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from foresign.config import Config
from foresign.model.places import Places
from foresign.store.keys import next_to
from foresign.store.sqlite import FILE_NAME

STATE_FILES = (
    f"/{FILE_NAME}*",
    "/write.lock",
    "/proc_*.lock",
    "/sign-ins/",
    "/snapshots/",
    "/replaced-*/",
    "/.restoring/",
)


def keep_out_of_git(config: Config) -> None:
    """In a folder that is shared with other files, as when `state_dir = "."`, only Foresign's are named."""
    state = config.state_dir
    theirs = Places(map(os.path.abspath, [config.file, config.policy.dir, config.workspace.root]))
    is_shared = theirs.lies_below(str(state)) or os.path.lexists(state / ".git")
    _ignore(state, STATE_FILES if is_shared else ("*",))
    if is_shared or config.key_file.parent != state:
        names = config.key_file.name, next_to(config.key_file).name
        _ignore(config.key_file.parent, tuple("/" + re.sub(r"[*?[\\ ]", r"\\\g<0>", name) for name in names))


def _ignore(folder: Path, patterns: tuple[str, ...]) -> None:
    """What the file says is kept. A folder that is missing, or read-only as a mounted secret's is, goes without."""
    file = folder / ".gitignore"
    with suppress(OSError):
        written = file.read_bytes() if file.exists() else b""
        if missing := [line for line in map(os.fsencode, patterns) if line not in written.splitlines()]:
            with open(file, "ab", opener=partial(os.open, mode=0o600)) as stream:
                stream.write(b"\n" * (written[-1:] not in (b"", b"\n")) + b"\n".join(missing) + b"\n")
