"""The repositories that a command names, as `git clone` does."""

import re
from collections.abc import Iterator

from foresign.facts.shell.script import Command
from foresign.facts.shell.usage import Operand
from foresign.support.remotes import name_of
from foresign.support.repositories import UNKNOWN

NAMES_ONE = re.compile(
    r"git (?:clone|fetch|pull|push|ls-remote|(?:submodule|subtree) add|subtree (?:pull|push))(?= |$)"
    r"|gh repo (?:clone|fork)(?= |$)"
)
CHANGES_REMOTES = re.compile(
    r"git (?:clone|init|remote (?:add|set-url|rename|remove|rm)|config (?:\S+ )?(?:remote|branch|url|include\w*))\b"
    r"|gh repo (?:clone|fork|rename)\b",
    re.IGNORECASE,
)
REMOTES_NAME = re.compile(r"\w[\w.-]*|\.")


def repositories_named_by(command: Command) -> Iterator[str]:
    """One of the repository's own remotes, such as `origin`, is not among them."""
    invocation = command.invocation
    if invocation.name == "git archive" and invocation.has("--remote"):
        yield UNKNOWN
    if not (verb := NAMES_ONE.match(command.outline)):
        return
    is_clone = verb[0] == "git clone"
    if invocation.has("--config", "--template", "--repo", "--bundle-uri") or (is_clone and invocation.has("-c")):
        yield UNKNOWN
    operands = invocation.operands[verb[0].count(" ") :]
    for operand in operands if invocation.has("--multiple") else _first_of(operands):
        word = operand.word
        if not word.is_known or word.glob:
            yield UNKNOWN
        elif command.program == "gh" and ":" not in word.text:  # OWNER/NAME, or HOST/OWNER/NAME
            host = "github.com/" if word.text.count("/") == 1 else ""
            yield name_of(f"https://{host}{word.text}")
        elif is_clone or not REMOTES_NAME.fullmatch(word.text):
            yield name_of(word.text)


def _first_of(operands: list[Operand]) -> Iterator[Operand]:
    """Each that may be the first, as one after an unknown flag may be that flag's value."""
    for operand in operands:
        yield operand
        if not operand.follows_unknown_flag:
            return
