"""Commands that work on all that lies below a folder, without naming it: they copy it or check it out."""

import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise

from foresign.facts.shell.script import Command, Named, moved
from foresign.facts.shell.usage import Role, Word

HERE = Word(".")

# This matches a command's outline.
COPIES = re.compile(
    r"(?:g?cp|install|ditto|rsync|scp|sftp|rclone|(?:g|bsd)?tar|zip|7z[arz]?|rar|jar|cpio|pax|zstd|zipfile|tarfile|zipapp"
    r"|mksquashfs|mkisofs|genisoimage|restic|borg|mount|bindfs|sshfs|azcopy|s3cmd"
    r"|(?:docker|podman|nerdctl|kubectl|oc|aws|gsutil|gcloud)(?: \S+){0,6}? (?:cp|mv|scp|sync|rsync)"
    r"|(?:docker|podman|nerdctl|buildah)(?: \S+){0,2}? (?:build|bud))(?: |$)"
)
CONTAINERS = frozenset({"docker", "podman", "nerdctl", "docker-compose"})
MOUNT = re.compile(r"(?:-[dit]*v ?|--volume[= ])=?([^:]+):|--mount[= ](?:.*,)?(?:source|src)=([^,]+)")
PWD, HOME = re.compile(r"^(?:\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`)"), re.compile(r"^\$\{?HOME\}?")

# Any other subcommand, and so any alias, may write the working tree.
KEEPS_WORK_TREE = frozenset(
    """add annotate archive blame branch bundle cat-file check-attr check-ignore cherry clone commit config
    count-objects describe diff diff-files diff-index diff-tree fetch for-each-ref format-patch fsck gc grep hash-object
    help init log ls-files ls-remote ls-tree merge-base merge-tree name-rev notes prune push range-diff reflog remote
    rev-list rev-parse shortlog show show-branch show-ref status symbolic-ref tag update-index update-ref var
    verify-commit verify-tag version whatchanged""".split()  # noqa: SIM905
)
KEEPING_ACTIONS = {
    "stash": ("list", "show", "drop", "clear", "create", "store"),
    "bisect": ("log", "terms"),
    "submodule": ("", "status", "summary", "init"),
    "worktree": ("add", "list", "lock", "unlock", "prune"),
    "lfs": ("ls-files", "status", "env", "fetch", "push", "track"),
}
FORGE_CHECKS_OUT = re.compile(r"(?:gh|glab|hub) (?:\S+ )*?(?:co|checkout|sync|develop|merge)(?: |$)")


def copied_by(command: Command) -> Iterator[Named]:
    """What it copies, packs, mounts or serves."""
    invocation, folders = command.invocation, command.works_in
    words: list[Word] = []
    if COPIES.match(command.outline):
        words = [operand.word for operand in invocation.operands if operand.role is not Role.CHANGE]
        for folder in invocation.values_of("-C", "--directory") if command.program == "tar" else ():
            folders |= moved(folders, folder.text)
        if command.feeder and command.feeder.program == "find":  # as in `find . | cpio -o`
            words += command.feeder.invocation.arguments[:1] or [HERE]
    elif command.program in CONTAINERS:
        spellings = (f"{word.text} {after.text}" for word, after in pairwise([*command.words, Word("")]))
        sources = (mount[1] or mount[2] for mount in map(MOUNT.match, spellings) if mount)
        words = [Word(HOME.sub("~", PWD.sub(".", source.strip()))) for source in sources]
    elif command.program == "http.server":
        is_aimed = invocation.has("-d", "--directory")
        words = [*invocation.arguments, *invocation.values_of("-d", "--directory")] if is_aimed else [HERE]
    elif invocation.name in ("git add", "git stage") and invocation.has("-f", "--force"):  # with what git ignores
        yield from _pathspecs(command, invocation.arguments) or [_work_tree(command)]
    for word in words:
        yield Named(_folder_of(word) if word.is_found else word, folders, Role.READ)


def checked_out_by(command: Command) -> list[Named]:
    """Where git may put other files in place of those that are there."""
    invocation, everywhere = command.invocation, [_work_tree(command)]
    if command.program != "git":
        return everywhere if FORGE_CHECKS_OUT.match(command.outline) else []
    if not invocation.operands or _keeps_work_tree(command):
        return []
    subcommand, words = invocation.name.removeprefix("git "), invocation.arguments
    if subcommand == "worktree":
        return [Named(word, command.works_in, Role.CHANGE) for word in words[1:]]
    if not all(flag.is_known for flag in invocation.flags):  # then no word is sure to be a path
        return everywhere
    if subcommand in ("checkout", "stash") and invocation.has("--"):
        words = command.words[command.texts.index("--") + 1 :]
    elif subcommand == "checkout" or (subcommand == "stash" and words and words[0].text == "push"):
        words = words[1:]
    elif subcommand == "clean":
        words = words or [HERE]
    elif subcommand not in ("restore", "rm", "mv"):
        return everywhere
    return _pathspecs(command, words) or everywhere


def rewritten_by(command: Command) -> list[Named]:
    """Where it changes files that it does not name, as `git pull` and a formatter with no operand do."""
    invocation, usage = command.invocation, command.invocation.usage
    edits_operands = usage.in_place and (usage.operands is Role.CHANGE or invocation.has(*usage.in_place))
    if edits_operands and not (invocation.arguments or command.feeder):
        return [Named(HERE, command.works_in, Role.CHANGE)]
    return checked_out_by(command)


def _keeps_work_tree(git: Command) -> bool:
    invocation, texts = git.invocation, [word.text for word in git.invocation.arguments]
    subcommand = invocation.name.split()[1] if invocation.subcommands else ""
    flags = {flag.name for flag in invocation.flags}
    if subcommand in KEEPS_WORK_TREE or invocation.name == "git worktree add":
        return True
    if any(word.may_be_flag for word in invocation.arguments):
        return False
    is_plain = all(flag.is_known for flag in invocation.flags)
    match subcommand:
        case "checkout" | "switch":
            is_new = not flags.isdisjoint(("-b", "-c", "--create")) and texts in ([], ["HEAD"])
            return is_new and is_plain and not invocation.has("-f", "--force")
        case "reset":
            return not invocation.has("--hard", "--merge", "--keep")
        case "restore":
            return is_plain and invocation.has("-S", "--staged") and not invocation.has("-W", "--worktree")
        case "rm":
            return is_plain and "--cached" in flags
        case "clean":
            return is_plain and invocation.has("-n", "--dry-run")
        case "apply":
            return is_plain and invocation.has("--check", "--stat", "--numstat", "--summary", "--cached")
    return next(iter(texts), "") in KEEPING_ACTIONS.get(subcommand, ()) and "--" not in flags


def _pathspecs(git: Command, words: list[Word]) -> list[Named]:
    """Empty if they may stand for any part of the working tree."""
    if any(word.text.startswith(":") or not word.is_known for word in words):
        return []
    return [Named(_folder_of(word), git.works_in, Role.CHANGE) for word in words]


def _work_tree(git: Command) -> Named:
    return Named(HERE, git.works_in, Role.FOLDER)


def _folder_of(pattern: Word) -> Word:
    """To git and to find, a wildcard reaches into every folder below the last one that is spelt out."""
    literal, *wild = re.split(r"[*?[\\]", pattern.text, maxsplit=1)
    return Word(posixpath.dirname(literal) or ".") if wild else Word(literal)
