"""The branch of the repository that a call works in."""

from collections.abc import Iterator

from foresign.facts.declared.paths import bases_of, locate, paths_of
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


def branch_of(context: FactContext) -> str:
    script = context.once(script_of)
    branch: str = context.machine.summary("branch", lambda: _checked_out_branch(context, script))
    return UNKNOWN if script and _may_leave_branch(script, context) else branch


def _checked_out_branch(context: FactContext, script: Script | None) -> str:
    repositories = set(map(context.machine.repository, working_folders(context, script)))
    if not context.where.local:
        return UNKNOWN if script or context.once(paths_of).places else NO_REPOSITORY
    return common_branch(repositories)


def working_folders(context: FactContext, script: Script | None) -> Iterator[str]:
    where = context.where
    if script:
        folders = folders_of(script.working_folders, where)
        yield from (place for folder in folders for place in locate(context, folder, ())[0])
    elif bases := bases_of(context):
        yield from (place for base in bases for place in locate(context, base, where.roots)[0])
    else:
        yield from context.once(paths_of).places


def _may_leave_branch(script: Script, context: FactContext) -> bool:
    """What the last command does comes too late to matter."""
    earlier = script.commands[:-1] if script.is_sequential else script.commands
    writes_git = any("/.git/" in f"/{path}/" for path in context.once(paths_of).changed)
    return bool(script.doubts) or writes_git or any(map(_may_switch, earlier))


def _may_switch(command: Command) -> bool:
    first = next((operand.word.text for operand in command.invocation.operands), "status")
    if command.program == "git":
        is_listing = first in ("branch", "stash") and not command.invocation.has("-m", "-M", "--move")
        return first not in KEEPS_BRANCH and not (
            is_listing and "branch" not in (word.text for word in command.invocation.arguments)
        )
    return (command.program == "gh" and first in ("pr", "co", "repo")) or not command.is_installed


def _git(context: FactContext) -> JsonObject | None:
    return None if (branch := context.once(branch_of)) == NO_REPOSITORY else {"branch": branch}


FACTS = [
    Fact(
        "git",
        "The [`branch`](../policy/shell.md#the-git-branch) of the repository that the call works "
        "in. Absent outside one.",
        lambda _: record_of("field of git", {"branch": TEXT}),
        _git,
        is_steady=True,
        is_optional=True,
        shown=("branch",),
    )
]
