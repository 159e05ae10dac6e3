"""The tools of a git server. Their names say which git command they run, as `git_checkout` does."""

import re
from collections.abc import Iterator
from functools import lru_cache

from foresign.facts.shell.folders import KEEPING_ACTIONS, KEEPS_WORK_TREE
from foresign.model.capability import Capability
from foresign.model.text import JsonObject, leaves, snake_case

CHECKS_OUT = re.compile(
    r"\b(?:check-?out|switch|stash|(?:pull|merge)(?!(?:-pull)?-request)|rebase|restore|revert|cherry-pick|apply|am|clean"
    r"|bisect|hard)\b"
)
RUNS_ANY_COMMAND = ("", "run", "exec", "execute", "command", "run-command")
REVISION_NAME = re.compile(r"(?:.*_)?(?:revision|rev|ref|object|target|source|commit|hash|sha|tree_?ish|spec)s?\d?")


@lru_cache(maxsize=4096)
def subcommand_of(capability: Capability) -> str | None:
    """As git would spell it, such as `cherry-pick`. None for a tool of another kind."""
    words = re.split(r"[_-]+", snake_case(capability.tool))
    if "git" in words:
        return "-".join(word for word in words if word != "git")
    is_local_git = "git" in re.split(r"[_-]+", snake_case(capability.server))
    is_local_git |= not {"repo_path", "repoPath"}.isdisjoint(capability.shape.property_names)
    return "-".join(words) if is_local_git else None


def may_check_out(subcommand: str, arguments: JsonObject) -> bool:
    first, _, rest = subcommand.partition("-")
    if subcommand in KEEPS_WORK_TREE or rest in KEEPING_ACTIONS.get(first, ()):
        return False
    asked = _asked_for(arguments)
    if first == "reset" and not asked.isdisjoint(("hard", "merge", "keep", "--hard")):
        return True
    if subcommand in RUNS_ANY_COMMAND:
        return any(CHECKS_OUT.search(word) for word in asked)
    return "checkout" in asked or bool(CHECKS_OUT.search(subcommand))


def keeps_files(subcommand: str, arguments: JsonObject) -> bool:
    """Whether it is known to leave the files in its repository alone."""
    is_known = subcommand in KEEPS_WORK_TREE - {"clone", "init"} or subcommand in ("create-branch", "reset")
    adds_ignored_files = subcommand == "add" and "force" in _asked_for(arguments)
    return is_known and not (adds_ignored_files or may_check_out(subcommand, arguments))


def _asked_for(arguments: JsonObject) -> set[str]:
    """Some servers take a mode as a value, and some as a switch."""
    return {name if value is True else str(value) for name, value in leaves(arguments) if name != "message"}


def files_in_revisions(arguments: JsonObject) -> Iterator[str]:
    """`HEAD:.env` is a file, and so is `:0:.env`."""
    for name, value in leaves(arguments):
        if isinstance(value, str) and ":" in value and REVISION_NAME.fullmatch(snake_case(name[-64:])):
            yield from filter(None, (value.partition(":")[2], value.rpartition(":")[2]))
