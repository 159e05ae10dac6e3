"""Finding a git repository and its branch from the files, as running git could run hooks."""

import os
import re
import stat
from dataclasses import dataclass
from functools import cache

UNKNOWN, NO_REPOSITORY = "(unknown)", "(none)"
MAX_FILE = 4096
MAX_DEPTH = 100

ON_BRANCH = re.compile(r"ref: refs/heads/(?!\.invalid$)(\S+)")  # `.invalid` stands in where refs are in a reftable


@dataclass(frozen=True)
class Repository:
    work_tree: str
    branch: str
    git_folder: str = ""
    """Known only on its own machine."""


class Repositories:
    """It looks at each folder once, so one serves one call."""

    def __init__(self) -> None:
        self._at = cache(_repository_at)

    def around(self, path: str) -> Repository | None:
        if path.count("/") > MAX_DEPTH:
            return Repository(path, UNKNOWN)
        while not (found := self._at(path)) and (parent := os.path.dirname(path)) != path:
            path = parent
        return found


def common_branch(repositories: set[Repository | None]) -> str:
    """Of the repositories around all the folders that a call works in."""
    if len(repositories) > 1:
        return UNKNOWN
    return next((repository.branch for repository in repositories if repository), NO_REPOSITORY)


def _repository_at(folder: str) -> Repository | None:
    if not os.path.lexists(git := os.path.join(folder, ".git")):
        return None
    if not os.path.isdir(git):  # a linked work tree, or a submodule
        git = os.path.join(folder, _first_line(git).removeprefix("gitdir: ") or ".git")
    head = ON_BRANCH.fullmatch(_first_line(os.path.join(git, "HEAD")))
    return Repository(folder, head[1] if head else UNKNOWN, git)


def _first_line(path: str) -> str:
    """Empty unless it is a plain file, as a pipe would never answer."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.readline(MAX_FILE).decode().strip() if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else ""
    except (OSError, ValueError):
        return ""
