"""Putting Foresign's hook into a coding agent's settings, taking it out, and seeing whether it is in force."""

import difflib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from foresign.errors import FileError, ForesignError
from foresign.hooks.host import Host, host_named, host_names
from foresign.hooks.main import DEADLINE_SECONDS
from foresign.hooks.server_lists import parse_settings
from foresign.model.text import JsonObject
from foresign.support.files import parse_toml, read_text, replacing
from foresign.support.toml_text import updated_toml

PROGRAM = "foresign-hook"
HOST_SECONDS = 3 * DEADLINE_SECONDS
# If the program is gone or crashes, most hosts would let the call through.
OR_DENY = " || exit 2"


class Scope(StrEnum):
    USER = "user"
    PROJECT = "project"
    MANAGED = "managed"


@dataclass(frozen=True)
class Settings:
    """One host's settings file."""

    host: type[Host]
    file: Path

    @classmethod
    def at(cls, host_name: str, scope: Scope, root: Path = Path("/")) -> "Settings":
        host = host_named(host_name)
        if scope is Scope.MANAGED:
            return cls(host, root / host.managed_settings)
        if scope is Scope.PROJECT:
            return cls(host, Path.cwd() / host.project_settings)
        if moved := os.environ.get(host.home_variable):
            return cls(host, Path(moved, host.user_settings.partition("/")[2]))
        return cls(host, Path.home() / host.user_settings)

    @property
    def text(self) -> str:
        return read_text(self.file) if self.file.exists() else ""

    @property
    def _is_toml(self) -> bool:
        return self.file.suffix == ".toml"

    def read(self) -> JsonObject:
        try:
            text = self.text
            data = parse_toml(text, self.file) if self._is_toml else parse_settings(text.strip() or "{}", ".json")
        except ValueError as error:
            raise FileError(self.file, f"is not valid JSON: {error}", advice="mend it first") from None
        hooks = data.get("hooks", {}) if isinstance(data, dict) else None
        if not isinstance(hooks, dict) or not all(isinstance(hooks.get(event, []), list) for event in self.events):
            raise FileError(self.file, "does not have its hooks as lists under `hooks`", advice="mend it first")
        return dict(data)

    def render(self, data: JsonObject) -> str:
        return updated_toml(self.text, data) if self._is_toml else json.dumps(data, indent=2, ensure_ascii=False) + "\n"

    def write(self, wanted: JsonObject, *, is_shared: bool) -> tuple[list[str], Path | None]:
        """Return the difference, and where the file as it was is saved if it loses comments."""
        file, before, found, after = self.file, self.text, self.read(), self.render(wanted)
        rewritten = self.render(found) if found else ""
        if self._is_toml:
            is_empty, loses_comments = not after.strip(), before.count("#") > after.count("#")
        else:
            is_empty = not wanted.keys() - {"version"}
            loses_comments = any(before.count(sign) > rewritten.count(sign) for sign in ("//", "/*", "#"))
        mode = file.stat().st_mode if file.exists() else 0o644 if is_shared else 0o600
        file.parent.mkdir(parents=True, exist_ok=True)
        if backup := file.with_name(f"{file.name}.before-foresign") if loses_comments else None:
            with replacing(backup) as stream:
                stream.write(before)
        if is_empty and not file.is_symlink():
            file.unlink()
        else:
            with replacing(file) as stream:
                stream.write(after)
            file.chmod(mode)
        old, new = rewritten.splitlines(), [] if is_empty else after.splitlines()
        return list(difflib.unified_diff(old, new, str(file), str(file), lineterm="", n=1)), backup

    @property
    def events(self) -> tuple[str, ...]:
        return self.host.before + self.host.after + self.host.at_start

    def with_hook(self, command: str) -> JsonObject:
        data, entry = self.read(), self.host.hook_entry(command, HOST_SECONDS)
        hooks = data.setdefault("hooks", {})
        for event in self.events:
            if list(filter(_commands_in, hooks.get(event, []))) != [entry]:
                hooks[event] = [*_without_ours(hooks.get(event, [])), entry]
        return self.host.required_settings | data

    def without_hook(self) -> JsonObject:
        data = self.read()
        for event in {event for event, _, _ in self.own_entries()}:
            hooks = data["hooks"]
            hooks[event] = _without_ours(hooks[event])
            if not hooks[event]:
                del hooks[event]
            if not hooks:
                del data["hooks"]
        return data

    def own_entries(self) -> list[tuple[str, int, JsonObject]]:
        """Those that start Foresign's hook, each with its event and its position."""
        hooks = self.read().get("hooks", {})
        return [
            (event, position, entry)
            for event in self.events
            for position, entry in enumerate(hooks.get(event, []))
            if _commands_in(entry)
        ]

    def commands(self) -> list[str]:
        return [command for _, _, entry in self.own_entries() for command in _commands_in(entry)]


def _commands_in(entry: Any) -> list[str]:
    """Foresign's own."""
    if not isinstance(entry, dict):
        return []
    command = entry.get("command") or entry.get("bash")
    inner = entry["hooks"] if isinstance(entry.get("hooks"), list) else []
    is_ours = isinstance(command, str) and any(
        f"{PROGRAM}{end} {host} --" in command for host in host_names() for end in ("", "'")
    )
    return [str(command)] if is_ours else [command for hook in inner for command in _commands_in(hook)]


def _without_ours(entries: list[Any]) -> list[Any]:
    kept = []
    for entry in entries:
        if not _commands_in(entry):
            kept.append(entry)
        elif others := _without_ours(entry.get("hooks", [])):
            kept.append({**entry, "hooks": others})
    return kept


def command_for(host: str, options: list[str], program: Path | None = None) -> str:
    if program is None and not (program := Path(sys.executable).with_name(PROGRAM)).exists():
        raise ForesignError(f"{program} is missing", advice="install Foresign again, or give --program")
    return shlex.join([str(program), host, *options]) + OR_DENY


def installed(host: str, scopes: list[Scope], root: Path = Path("/")) -> list[Settings]:
    files = dict.fromkeys(Settings.at(host, scope, root) for scope in scopes)
    return [settings for settings in files if settings.commands()]


def faults_of(settings: Settings, root: Path = Path("/")) -> Iterator[str]:
    """Why the hook that is in this file is not in force, as far as files and a probe can show."""
    command, host = settings.commands()[0], settings.host.name
    if settings.with_hook(command) != settings.read() or not command.endswith(OR_DENY) or f" {host} --" not in command:
        yield (
            "its entries are out of date or changed, so some calls or secrets may pass:"
            f" run `foresign hooks install {host}` again, with the same options"
        )
    yield from _why_switched_off(settings, command, root)
    try:
        probe = [*shlex.split(command.removesuffix(OR_DENY)), "--probe"]
        done = subprocess.run(probe, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=HOST_SECONDS)
        if done.returncode:
            yield f"it denies every call. {done.stderr.strip()}"
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        yield f"it denies every call, as its program cannot be run ({error})"


def _why_switched_off(settings: Settings, command: str, root: Path) -> Iterator[str]:
    host = settings.host
    by_scope = {scope: Settings.at(host.name, scope, root) for scope in Scope}
    further = [Settings(host, Path(file)) for file in host.further_settings(str(by_scope[Scope.USER].file.parent))]
    is_managed = settings == by_scope[Scope.MANAGED]
    for other in [settings] if is_managed else [*by_scope.values(), *further]:
        if host.switches_off(other.read(), command, is_managed=is_managed):
            yield f"{other.file} switches it off"
    if not is_managed and (
        reason := host.why_skipped(str(settings.file), settings.own_entries(), [other.read() for other in further])
    ):
        yield reason
