"""Naming a git repository by its remotes, from git's files. The hook does so too, so this imports little."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from foresign.support.repositories import UNKNOWN, Repository

MAX_CONFIG_BYTES = 1024 * 1024
MAX_INCLUDE_DEPTH = 2
MAX_NAME = 1024

HOST = r"(?P<host>\w[\w.-]+|\[[\da-f:]+\])"
# Except over HTTP, git decodes an address before it splits it, and takes what is in brackets for the host.
START = r"https?://(?:[^/@?#\\\s]*@)?|(?:ssh|git|git\+ssh|ssh\+git)://(?:[\w.+-]+@)?"
URL = re.compile(rf"(?:{START}){HOST}(?::\d*)?/(?P<path>.+)", re.ASCII)
SCP_FORM = re.compile(rf"(?:[\w.+-]+@)?{HOST}:(?!//)(?P<path>.+)", re.ASCII)
PLAIN_PART = re.compile(r"(?!\.+$)(?:[\w.~+-]|%20)+", re.ASCII)
CONFIG_TOKEN = re.compile(
    r"""\s+ | [#;][^\n]*
    | \[ (?P<section>[\w-]+) (?: \.(?P<dotted>[\w.-]*) | [ \t]+"(?P<quoted>(?:[^"\\\n]|\\.)*+)" )? \]
    | (?P<key>[A-Za-z][\w-]*) [ \t]* (?: = (?P<value>(?: "(?:[^"\\\n]|\\.)*+" | \\. | [^"\\\n#;] )*+) )?
    | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)


class _Setting(NamedTuple):
    section: str
    subsection: str
    key: str
    value: str


def name_of(address: str) -> str:
    """As `host/owner/name`. A folder has no such name, nor has an address that a server may read in another way."""
    if len(address) > MAX_NAME or not (found := URL.fullmatch(address.lower()) or SCP_FORM.fullmatch(address.lower())):
        return UNKNOWN
    parts = found["path"].strip("/").removesuffix(".git").removesuffix("/").split("/")
    return "/".join([found["host"].rstrip("."), *parts]) if all(map(PLAIN_PART.fullmatch, parts)) else UNKNOWN


def remotes_among(worked_in: Iterable[Repository | None], touched: Iterable[Repository | None]) -> list[str]:
    """Of the repositories around the folders that a call works in, and around its files. It is never empty."""
    repositories = {*worked_in} or {None}
    repositories.update(filter(None, touched))
    return sorted({name for repository in repositories for name in _remotes_of(repository) or [UNKNOWN]})


def _remotes_of(repository: Repository | None) -> list[str]:
    if not (repository and (git := repository.git_folder)):
        return []
    try:
        shared = os.path.join(git, _text_of(os.path.join(git, "commondir")).strip())
        own = [*_settings_in(os.path.join(shared, "config")), *_settings_in(os.path.join(git, "config.worktree"))]
        settings = [*own, *(setting for file in _users_files() for setting in _with_includes(file))]
    except (OSError, ValueError):
        return []
    if any(setting.section in ("include", "includeif", "url") for setting in own):
        return []
    rewrites = [setting for setting in settings if setting.section == "url"]
    return [_name_despite(rewrites, setting.value) for setting in settings if _is_address(setting)]


def _is_address(setting: _Setting) -> bool:
    """An address may also stand in place of a remote's name, as `git push -u ADDRESS` leaves it."""
    name = f"{setting.section}.{setting.key}"
    names_a_remote = name in ("branch.remote", "branch.pushremote", "remote.pushdefault")
    return name in ("remote.url", "remote.pushurl") or (names_a_remote and ":" in setting.value)


def _name_despite(rewrites: list[_Setting], address: str) -> str:
    """Many people have git use SSH in place of HTTPS everywhere, which leads to the same repository."""
    fitting = (rewrite for rewrite in rewrites if address.startswith(rewrite.value))
    names = {name_of(address), *(name_of(fit.subsection + address.removeprefix(fit.value)) for fit in fitting)}
    return names.pop() if len(names) == 1 else UNKNOWN


def _users_files() -> list[str]:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    named = filter(None, map(os.environ.get, ("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL")))
    return ["/etc/gitconfig", os.path.join(folder, "git/config"), os.path.expanduser("~/.gitconfig"), *named]


def _with_includes(file: str, depth: int = 0) -> Iterator[_Setting]:
    """An include counts whatever its condition."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"{file} is included too deeply")
    for setting in _settings_in(file):
        yield setting
        if setting.section in ("include", "includeif"):
            yield from _with_includes(os.path.join(os.path.dirname(file), os.path.expanduser(setting.value)), depth + 1)


def _settings_in(file: str) -> Iterator[_Setting]:
    section = subsection = ""
    for token in CONFIG_TOKEN.finditer(_text_of(file)):
        if token["stray"]:
            raise ValueError(f"git would not read {file}")
        if token["section"]:
            section, subsection = token["section"].lower(), token["quoted"] or token["dotted"] or ""
        elif token["key"]:
            value = (token["value"] or "").replace("\\\n", "").strip().replace('"', "")
            yield _Setting(section, subsection, token["key"].lower(), value)


def _text_of(path: str) -> str:
    """Empty if there is no such file. A pipe is never waited for."""
    if path == os.devnull or not os.path.exists(path):
        return ""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"{path} is not a small, plain file")
        return file.read().decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
