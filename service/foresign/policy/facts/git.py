"""The branch of the repository that a call works in. It is read from the files, as running git could run hooks."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from foresign.model.text import JsonObject
from foresign.policy.fact import TEXT, Fact, Subject, record_of
from foresign.policy.facts.paths import BASE_NAMES, locate, paths_of
from foresign.policy.shell.files import folders_of
from foresign.policy.shell.of_call import script_of
from foresign.policy.shell.script import Command, Script

UNKNOWN, NO_REPOSITORY = "(unknown)", "(none)"
MAX_FILE = 4096
MAX_DEPTH = 100

ON_BRANCH = re.compile(r"ref: refs/heads/(?!\.invalid$)(\S+)")  # `.invalid` stands in where refs are in a reftable
KEEPS_BRANCH = frozenset(
    "add blame cherry-pick commit describe diff fetch grep log ls-files merge mv pull push remote reset restore"  # noqa: SIM905
    " rev-list rev-parse revert rm shortlog show status tag".split()
)


@dataclass(frozen=True)
class Repository:
    work_tree: str
    branch: str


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


def repositories_of(_subject: Subject) -> Repositories:
    return Repositories()


def _repository_at(folder: str) -> Repository | None:
    if not os.path.lexists(git := os.path.join(folder, ".git")):
        return None
    if not os.path.isdir(git):  # a linked work tree, or a submodule
        git = os.path.join(folder, _first_line(git).removeprefix("gitdir: ") or ".git")
    head = ON_BRANCH.fullmatch(_first_line(os.path.join(git, "HEAD")))
    return Repository(folder, head[1] if head else UNKNOWN)


def _first_line(path: str) -> str:
    """Empty unless it is a plain file, as a pipe would never answer."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.readline(MAX_FILE).decode().strip() if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else ""
    except (OSError, ValueError):
        return ""


def branch_of(subject: Subject) -> str:
    script = subject.once(script_of)
    if "branch" in subject.given:
        branch: str = subject.given["branch"]
    elif not subject.capability.paths.local:
        branch = UNKNOWN if script or subject.once(paths_of).places else NO_REPOSITORY
    else:
        found = set(map(subject.once(repositories_of).around, _folders_of(subject, script))) or {None}
        branch = UNKNOWN if len(found) > 1 else it.branch if (it := found.pop()) else NO_REPOSITORY
    subject.observed["branch"] = branch
    return UNKNOWN if script and _may_leave_branch(script, subject) else branch


def _folders_of(subject: Subject, script: Script | None) -> Iterator[str]:
    where = subject.capability.paths
    if script:
        folders = folders_of(script.start.union(*(it.works_in for it in script.commands)), where)
        yield from (place for it in folders for place in locate(subject, it, ())[0])
    elif bases := [it for name in BASE_NAMES if isinstance(it := subject.call.arguments.get(name), str)]:
        yield from (place for it in bases for place in locate(subject, it, where.roots)[0])
    else:
        yield from subject.once(paths_of).places


def _may_leave_branch(script: Script, subject: Subject) -> bool:
    """What the last command does comes too late to matter."""
    earlier = script.commands[:-1] if script.is_sequential else script.commands
    writes_git = any("/.git/" in f"/{it}/" for it in subject.once(paths_of).changed)
    return bool(script.doubts) or writes_git or any(map(_may_switch, earlier))


def _may_switch(command: Command) -> bool:
    first = next((it.word.text for it in command.invocation.operands), "status")
    if command.program == "git":
        is_listing = first in ("branch", "stash") and not command.invocation.has("-m", "-M", "--move")
        return first not in KEEPS_BRANCH and not (
            is_listing and "branch" not in (it.text for it in command.invocation.arguments)
        )
    return (command.program == "gh" and first in ("pr", "co", "repo")) or not command.is_installed


def _git(subject: Subject) -> JsonObject | None:
    return None if (branch := subject.once(branch_of)) == NO_REPOSITORY else {"branch": branch}


FACTS = [
    Fact(
        "git",
        "The [`branch`](shell.md#the-git-branch) of the repository that the call works in. Absent outside one.",
        lambda _: record_of("field of git", {"branch": TEXT}),
        _git,
        is_steady=True,
        is_optional=True,
        shown=("branch",),
    )
]
