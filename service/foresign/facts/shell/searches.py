"""`find`, and other commands that print the names of files for the next one to use."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from foresign.facts.shell.script import Command, Standing
from foresign.facts.shell.usage import Word

RUNNING = ("-exec", "-execdir", "-ok", "-okdir")
WRITING = ("-fprint", "-fprint0", "-fprintf", "-fls")
ACTIONS = (*RUNNING, *WRITING, "-delete", "-print", "-print0", "-printf", "-ls")
PLAIN_TEST = re.compile(r"(?:(?:! |-not )?-(?:i?path|i?regex|type|size|[mca](?:time|min)|newer|m..depth) \0|-empty) ")
NAME_TESTS = re.compile(r"(?:(?:! |-not )-i?name \0 )*(?:-i?name \0 |\( -i?name \0 (?:-o -i?name \0 )*\) )")
ANY_NAME = "*"
MAX_PATTERNS = 64


def starts_of(find: Command) -> list[Word]:
    words = [word for word in find.words[1:] if word.text not in ("-L", "-H", "-P")]
    return list(takewhile(lambda word: not word.text.startswith(("-", "(", "!")), words)) or [Word(".")]


def commands_of_find(find: Command) -> Iterator[Command]:
    remaining = iter(find.words[1:])
    for word in remaining:
        if word.text == "-delete":
            yield Command([Word("rm"), *_found_by(find)], find.folders, parent=find, standing=Standing.IMPLIED)
        elif word.text in RUNNING:
            inner: list[Word] = []
            for part in remaining:
                if part.text == ";" or (part.text == "+" and inner and inner[-1].text == "{}"):
                    break
                inner.append(part)
            for found in _found_by(find) if inner else ():
                yield Command([filled(part, "{}", found) for part in inner], find.folders, parent=find)


def filled(word: Word, mark: str, given: Word) -> Word:
    return given if word.text == mark else replace(word, is_known=False) if mark in word.text else word


def printed_by(command: Command | None, among: Sequence[Command] = ()) -> Word | None:
    """The names that a pipeline prints, if it prints nothing else. `among` are all whose output is taken."""
    count = 1
    while command and _only_narrows(command):
        command, count = command.feeder, count + 1
    if not command or not command.is_installed or len(among) > count:
        return None
    invocation, texts = command.invocation, set(command.texts)
    if not all(word.is_known for word in command.words):
        return None
    if command.program == "find" and not texts & {*ACTIONS} - {"-print", "-print0"}:
        found = _found_by(command)
    elif invocation.name == "git ls-files" and {flag.name for flag in invocation.flags} <= {"-z", "-m", "--"}:
        found = [_found(word.text, "") for word in invocation.arguments] or [_found(".", ANY_NAME)]
    elif invocation.name in ("grep", "rg", "git grep") and invocation.has("-l", "--files-with-matches"):
        found = [_found(word.text, ANY_NAME) for word in invocation.arguments[1:]] or [_found(".", ANY_NAME)]
    elif invocation.name == "git diff" and "--name-only" in texts and not invocation.has("--line-prefix"):
        found = [_found(".", ANY_NAME)]
    else:
        return None
    return replace(found[0], others=tuple(found[1:]))


def _only_narrows(command: Command) -> bool:
    flags, arguments = {flag.name for flag in command.invocation.flags}, command.invocation.arguments
    if command.program == "grep":
        return len(arguments) == 1 and "-v" in flags and flags <= {"-v", "-E", "-F", "-i"}
    is_plain = all(re.fullmatch(r"-[\dnurz]", flag) for flag in flags)
    return command.program in ("head", "tail", "sort", "uniq") and is_plain and not arguments


def _found_by(find: Command) -> list[Word]:
    """A name test narrows the finds only where nothing can get around it."""
    starts = starts_of(find)
    taken = set(map(id, starts))
    expression = (word for word in find.words[1:] if id(word) not in taken)
    tests = list(takewhile(lambda word: word.text not in ACTIONS, expression))
    is_value = [
        bool(at) and bool(re.fullmatch(r"-(?!o$|not$|empty$)\w+", tests[at - 1].text)) for at in range(len(tests))
    ]
    shape = PLAIN_TEST.sub(
        "", "".join("\0 " if value else f"{word.text} " for word, value in zip(tests, is_value, strict=True))
    )
    names = [
        word.text
        for at, word in enumerate(tests)
        if is_value[at]
        and tests[at - 1].text in ("-name", "-iname")
        and (at < 2 or tests[at - 2].text not in ("!", "-not"))
    ]
    later = find.words[len(tests) + len(starts) :]
    if not NAME_TESTS.fullmatch(re.sub(r"(?:(?:! |-not )-i?name \0 )+$", "", shape)) or any(
        word.text in ("-o", "-or", ",") for word in later[1:]
    ):
        names = [ANY_NAME]
    if len(starts) * len(names) > MAX_PATTERNS:
        names = [ANY_NAME]
    return [_found(start.text, name) for start in starts for name in names]


def _found(folder: str, name: str) -> Word:
    """With no telling what they are called, the names count as unknown."""
    text = posixpath.join(folder, name).rstrip("/") if name else folder
    is_known = bool(re.search(r"\w", posixpath.basename(text))) and (bool(name) or "." in posixpath.basename(text))
    # Outside the project, even a plain name may be a secret's. And find's wildcards are not quite those of a glob.
    is_known = is_known and not re.search(r"^[/~]|\.\.|[\\[]", text)
    return Word(text, glob=text if re.search(r"[*?[]", text) else None, is_known=is_known, is_found=True)
