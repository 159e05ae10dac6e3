"""The branch of the repository that a call works in."""

from collections.abc import Iterator

from foresign.facts.declared.paths import BASE_NAMES, locate, paths_of
from foresign.facts.fact import TEXT, Fact, FactContext, record_of
from foresign.facts.shell.files import folders_of
from foresign.facts.shell.of_call import script_of
from foresign.facts.shell.script import Command, Script
from foresign.model.text import JsonObject
from foresign.support.repositories import NO_REPOSITORY, UNKNOWN, common_branch

KEEPS_BRANCH = frozenset(
    "add blame cherry-pick commit describe diff fetch grep log ls-files merge mv pull push remote reset restore"  # noqa: SIM905
    " rev-list rev-parse revert rm shortlog show status tag".split()
)


def branch_of(subject: FactContext) -> str:
    script = subject.once(script_of)
    branch: str = subject.machine.summary("branch", lambda: _checked_out_branch(subject, script))
    return UNKNOWN if script and _may_leave_branch(script, subject) else branch


def _checked_out_branch(subject: FactContext, script: Script | None) -> str:
    repositories = set(map(subject.machine.repository, working_folders(subject, script)))
    if not subject.where.local:
        return UNKNOWN if script or subject.once(paths_of).places else NO_REPOSITORY
    return common_branch(repositories)


def working_folders(subject: FactContext, script: Script | None) -> Iterator[str]:
    where = subject.where
    if script:
        folders = folders_of(script.start.union(*(it.works_in for it in script.commands)), where)
        yield from (place for it in folders for place in locate(subject, it, ())[0])
    elif bases := [it for name in BASE_NAMES if isinstance(it := subject.call.arguments.get(name), str)]:
        yield from (place for it in bases for place in locate(subject, it, where.roots)[0])
    else:
        yield from subject.once(paths_of).places


def _may_leave_branch(script: Script, subject: FactContext) -> bool:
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


def _git(subject: FactContext) -> JsonObject | None:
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
