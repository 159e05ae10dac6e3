"""Finding the paths in a call's arguments, and sorting them into the pack's classes.

Servers differ in how they read a path, so each argument stands for every place that it could mean. A class is
in `paths_any` if some reading matches, and in `paths_all` only if every place does.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from foresign.errors import ArgumentError
from foresign.model.capability import Capability, PathContext
from foresign.model.places import fold
from foresign.model.text import JsonObject, snake_case

MAX_PATHS = 1000
MAX_PATH_LENGTH = 4096

PATH_NAME = re.compile(
    r"(?:.*_)?(?:(?:file|dir)?_?paths?|(?:file|dir|path)_?names?|files?|dirs?|director(?:y|ies)|folders?|cwd|workdir)"
    r"|sources?|destinations?|src|dst|dest|root"
)
# A tool that requires one of these resolves its other relative paths against it.
BASE_NAMES = ("repo_path", "repoPath", "cwd", "workdir", "working_directory", "workingDirectory")
CONTENT_NAMES = frozenset({"content", "contents", "text", "data", "body", "encoding", "type", "mode"})
FILE_URI = re.compile(r"\s*file:(?://[^/]*)?(/.*)", re.IGNORECASE | re.DOTALL)
GLOB_TOKEN = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\?|\[!?[^\]]+\]|\{[^{}]*,[^{}]*\}|.", re.DOTALL)


@dataclass(frozen=True)
class FoundPaths:
    places: tuple[str, ...] = ()
    """Where the call's paths lead: normalised, and without symlinks where the server is local."""
    aliases: tuple[str, ...] = ()
    """Other readings: before symlinks, or as a lenient server would tidy them."""

    @property
    def readings(self) -> tuple[str, ...]:
        return self.places + self.aliases


NO_PATHS = FoundPaths()


@lru_cache(maxsize=4096)
def looks_like_path(name: str) -> bool:
    return bool(PATH_NAME.fullmatch(snake_case(name)))


def find_paths(capability: Capability, arguments: JsonObject, declared: frozenset[str] | None) -> FoundPaths:
    is_path = (lambda name: looks_like_path(name[-64:])) if declared is None else declared.__contains__
    texts = dict.fromkeys(_path_texts(arguments, is_path, inside=False))
    if not texts:
        return NO_PATHS
    if len(texts) > MAX_PATHS:
        raise ArgumentError(f"the call names more than the limit of {MAX_PATHS} paths")
    server = capability.paths
    bases = [text for name in BASE_NAMES if isinstance(text := arguments.get(name), str) and text in texts]
    roots = [place for base in bases for place in _locate(base, server.roots, server)[0]]
    if not any(name in BASE_NAMES for name in capability.input_schema.get("required", ())) or not roots:
        roots += server.roots

    places: dict[str, None] = {}
    aliases: dict[str, None] = {}
    for text in texts:
        starts = server.roots if text in bases else roots
        resolved, written = _locate(text, starts, server)
        places |= dict.fromkeys(resolved)
        aliases |= dict.fromkeys(written)
        if (tidied := unquote(text.strip().strip("\"'")).replace("\\", "/").partition("\0")[0]) != text:
            aliases |= dict.fromkeys(path for paths in _locate(tidied, starts, server) for path in paths)
    return FoundPaths(tuple(places), tuple(alias for alias in aliases if alias not in places))


def _path_texts(value: Any, is_path: Callable[[str], bool], *, inside: bool) -> Iterator[str]:
    if isinstance(value, str):
        if uri := FILE_URI.match(value):
            yield unquote(uri[1])
            yield unquote(re.split("[?#]", uri[1])[0])
        elif inside:
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from _path_texts(item, is_path, inside=inside)
    elif isinstance(value, dict):
        for name, item in value.items():
            if inside and ("." in name or "/" in name):  # {"files": {"a.txt": "its content"}}
                yield name
                yield from _path_texts(item, is_path, inside=False)
            else:
                yield from _path_texts(item, is_path, inside=is_path(name) or (inside and name not in CONTENT_NAMES))


def absolute_paths_in(value: Any) -> Iterator[str]:
    """Every string that is an absolute path, whatever its argument is called, with its symlinks resolved."""
    if isinstance(value, str):
        if value.startswith(("/", "~/")) and len(value) <= MAX_PATH_LENGTH and "\0" not in value:
            yield os.path.realpath(os.path.expanduser(value))
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from absolute_paths_in(item)


def _locate(text: str, roots: Iterable[str], server: PathContext) -> tuple[list[str], list[str]]:
    """Return where the text leads, and its normalised form before symlinks."""
    if "\0" in text:
        raise ArgumentError("a path holds a NUL character")
    joined = [os.path.join(root, text) for root in roots] or [text]
    if server.local and text.startswith("~"):
        joined.append(os.path.expanduser(text))
    # No file system opens a longer path, so such a value is content under a path-like name.
    written = [path for path in map(_normalise, joined) if len(path) <= MAX_PATH_LENGTH]
    if not server.local:
        return written, []
    if len(text) > MAX_PATH_LENGTH and written:
        raise ArgumentError(f"a path is longer than the limit of {MAX_PATH_LENGTH} characters")
    # After a symlink, `..` means one thing to the kernel and another to a server that normalises first.
    return [os.path.realpath(path) for path in dict.fromkeys([*joined, *written]) if written], written


def _normalise(path: str) -> str:
    return re.sub("^//", "/", os.path.normpath(path))


class PathClasses:
    def __init__(self, classes: Mapping[str, list[str]]) -> None:
        self._exact = {name: _compile(globs, str) for name, globs in sorted(classes.items())}
        self._folded = {name: _compile(globs, fold) for name, globs in sorted(classes.items())}

    def matched_by_any(self, found: FoundPaths) -> list[str]:
        readings = [fold(path) for path in found.readings]
        return [name for name, globs in self._folded.items() if any(map(globs.fullmatch, readings))]

    def matched_by_all(self, found: FoundPaths) -> list[str]:
        if not found.places:
            return []
        return [name for name, globs in self._exact.items() if all(map(globs.fullmatch, found.places))]


def _compile(globs: list[str], prepare: Callable[[str], str]) -> re.Pattern[str]:
    try:
        return re.compile("|".join(_translate(prepare(_anchor(glob))) for glob in globs) or "(?!)", re.DOTALL)
    except re.error as error:
        raise ValueError(f"a glob among {globs} is malformed: {error.msg}") from None


def _anchor(glob: str) -> str:
    """As in .gitignore, a relative glob matches in any folder, and a trailing slash means all below."""
    glob = os.path.expanduser(glob).removeprefix("./") + ("**" if glob.endswith("/") else "")
    return glob if glob.startswith(("/", "**")) else f"**/{glob}"


def _translate(glob: str) -> str:
    wildcards = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def part(token: str) -> str:
        if len(token) > 2 and token[0] == "[":
            members = re.escape(token[1:-1].removeprefix("!")).replace(r"\-", "-") or "!"
            return f"[^/{members}]" if token[1] == "!" else f"[{members}]"
        if len(token) > 2 and token[0] == "{":
            return "(?:" + "|".join(map(_translate, token[1:-1].split(","))) + ")"
        return wildcards.get(token) or re.escape(token)

    return "".join(map(part, GLOB_TOKEN.findall(glob)))
