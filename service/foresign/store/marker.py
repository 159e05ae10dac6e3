"""A file outside the state folder which says that a log was begun, so that a lost log is not taken for a new one."""

import os
import shlex
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from foresign.config import Config
from foresign.errors import StoreError

EXPLANATION = "Foresign began a log for {}.\nWhile this file is here, it will not begin another in that log's place.\n"


def leave(config: Config) -> None:
    """In the best place that can be written to. A server with no such place still runs."""
    for marker in _places(config):
        with suppress(OSError):
            if not marker.exists():
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.with_name(".gitignore").write_text("*\n")
                marker.write_bytes(os.fsencode(EXPLANATION.format(config.file)))
            return


def found(config: Config) -> list[Path]:
    return [marker for marker in _places(config) if os.path.exists(marker)]


def refuse_a_second_log(config: Config) -> None:
    if markers := found(config):
        raise StoreError(
            f"{'the database' if config.database else config.state_dir}: the log is gone, so nothing can run",
            advice="bring it back with `foresign restore FILE`."
            f" To begin a new log on purpose, run `rm {shlex.join(map(str, markers))}`",
        )


def _places(config: Config) -> list[Path]:
    """The name comes from where the log is, so a marker means nothing to a copy of the folder elsewhere."""
    kind, place = (b"postgresql", config.key_file) if config.database else (b"sqlite", config.state_dir)
    name = sha256(kind + os.fsencode(place.parent.resolve() / place.name)).hexdigest()[:16]
    beside = Path(os.path.abspath(config.file.parent))
    # `git clean -x` takes the state folder and whatever else is ignored, but nothing from the repository's own folder.
    repositories = [folder / ".git" for folder in (beside, *beside.parents) if os.path.isfile(folder / ".git/HEAD")]
    users_state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))
    folders = [
        *(repository / "foresign-begun" for repository in repositories[:1]),
        config.marker_folder,
        *([users_state / "foresign-begun"] if users_state.is_absolute() else []),
    ]
    return [folder / name for folder in folders]
