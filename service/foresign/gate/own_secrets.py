"""Foresign's own secrets, which are masked whatever the pack and the settings say."""

import os
from contextlib import suppress
from pathlib import Path

from foresign.config import Config
from foresign.errors import FileError
from foresign.model.decision import Cause, Decision
from foresign.model.places import Places
from foresign.store.keys import next_to
from foresign.support.files import read_text
from foresign.support.known_secrets.files import Search, TooMuchError
from foresign.support.known_secrets.matching import Secret

SHORTEST_KEY = 32
ABOVE_OWN_SECRETS = (
    "it reads through a folder above Foresign's own secrets, and the program that runs it cannot replace a"
    " result; search a folder further down, or keep Foresign's folder outside the project"
)
THROUGH_FILES = (
    "it reads through secret files, and the program that runs it cannot replace a result; search a folder with none"
)


class OwnSecrets:
    def __init__(self, config: Config) -> None:
        self.known = config.secrets
        self._versions: dict[Path, object] = dict.fromkeys([config.key_file, next_to(config.key_file)])
        holding_secrets = [*self._versions, *([config.file] if config.secrets else [])]
        self._files = Places(spell(path) for path in holding_secrets for spell in (os.path.abspath, os.path.realpath))
        self.read_keys()

    def read_keys(self) -> None:
        """Another process may make the next key at any time. A key that was replaced stays secret."""
        for file, seen in self._versions.items():
            with suppress(OSError, FileError):
                status = os.stat(file)
                if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != seen:
                    lines = read_text(file).split()
                    parts = {*lines, *(line.split("+", 4)[-1] for line in lines)}
                    self.known.add(Secret(part) for part in parts if len(part) >= SHORTEST_KEY)
                    self._versions[file] = version

    def refusal_unless_masked(self, search: Search, *, is_local: bool) -> Decision | None:
        """For an enforcer that cannot replace a result. One on another machine must look for secret files itself."""
        if any(self._files.lies_below(spell(path)) for path in search.folders for spell in (str, os.path.realpath)):
            return Decision.refusal(Cause.CANNOT_MASK, ABOVE_OWN_SECRETS)
        try:
            if is_local and search._replace(nearby=()).secrets():
                return Decision.refusal(Cause.CANNOT_MASK, THROUGH_FILES)
        except TooMuchError as error:
            return Decision.refusal(Cause.CANNOT_MASK, str(error))
        return None
