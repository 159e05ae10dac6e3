"""Comparing paths."""

import unicodedata
from collections.abc import Iterable


def fold(path: str) -> str:
    """A form that is equal for paths which a case-insensitive file system takes for one."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()


def lies_in(path: str, folder: str) -> bool:
    """Whether a normalised path is the folder or below it. Letter case counts, so use it to allow and `Places` to deny.

    `.` is the folder of a server that has not said where it works.
    """
    if folder == ".":
        return not f"{path}/".startswith(("/", "../", "~"))
    return f"{path}/".startswith(f"{folder}/")


def _as_folder(path: str) -> str:
    return fold(path).rstrip("/") + "/"


class Places:
    """A set of absolute, normalised paths, each with everything below it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._folders: tuple[str, ...] = ()
        for folder in sorted(map(_as_folder, paths)):
            if not folder.startswith(self._folders):
                self._folders += (folder,)

    def holds(self, path: str) -> bool:
        return _as_folder(path).startswith(self._folders)

    def lies_below(self, path: str) -> bool:
        ancestor = _as_folder(path)
        return any(folder.startswith(ancestor) for folder in self._folders)
