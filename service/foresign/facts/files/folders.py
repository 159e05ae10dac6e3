"""The folders that a call works through whole. Any file below one may be touched, though the call names none."""

from collections.abc import Callable, Iterable, Iterator

from foresign.facts.declared.git import working_folders
from foresign.facts.declared.paths import locate, paths_of
from foresign.facts.fact import FactContext
from foresign.facts.files import git_tools
from foresign.facts.shell import folders
from foresign.facts.shell.files import File, files_of
from foresign.facts.shell.of_call import script_of
from foresign.facts.shell.script import Command, Named
from foresign.facts.shell.usage import Role


def copied_folders(context: FactContext) -> list[str]:
    """Those that its shell text copies, packs, mounts or serves."""
    return list(_in_shell_text(context, folders.copied_by))


def rewritten_folders(context: FactContext) -> list[str]:
    """Those in which its shell text changes files without naming them."""
    files = _named_in_shell_text(context, folders.rewritten_by)
    return [place for file in files for place in locate(context, file.path, ())[0]]


def checked_out_folders(context: FactContext) -> list[str]:
    """Those in which git may replace or remove files, from shell text or through a git server."""
    if script := context.once(script_of):
        found = list(_in_shell_text(context, folders.checked_out_by))
        # In opaque text, an option or a variable can make any path the working tree.
        return [*found, *context.once(paths_of).candidates] if found and script.doubts else found
    subcommand = git_tools.subcommand_of(context.capability)
    if subcommand is None or not any(
        git_tools.may_check_out(subcommand, arguments) for arguments in context.interpretations
    ):
        return []
    own_folders = (place for root in context.where.roots for place in locate(context, root, ())[0])
    return list(_with_work_trees(context, list(working_folders(context, None)) or own_folders))


def _in_shell_text(context: FactContext, named_by: Callable[[Command], Iterable[Named]]) -> Iterator[str]:
    for file in _named_in_shell_text(context, named_by):
        resolved, written = locate(context, file.path, ())
        yield from _with_work_trees(context, resolved) if file.role is Role.FOLDER else resolved + written


def _named_in_shell_text(context: FactContext, named_by: Callable[[Command], Iterable[Named]]) -> Iterator[File]:
    script = context.once(script_of)
    named = [folder for command in script.commands for folder in named_by(command)] if script else []
    return (file for file in files_of(named, context) if file.is_sure)


def _with_work_trees(context: FactContext, places: Iterable[str]) -> Iterator[str]:
    for place in places:
        yield place
        if repository := context.this_machine.repository(place):
            yield repository.work_tree
