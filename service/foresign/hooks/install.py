"""Putting Foresign's hook into a coding agent's settings, taking it out, and seeing whether it is in force."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256
from pathlib import Path
from typing import Any

import json5
import tomli_w

from foresign.errors import FileError, ForesignError
from foresign.hooks.hosts import HOSTS
from foresign.hooks.main import DEADLINE_SECONDS
from foresign.hooks.mcp_entries import MOVED_BY
from foresign.model.text import JsonObject, snake_case
from foresign.support.files import parse_toml, read_text

PROGRAM = "foresign-hook"
HOST_SECONDS = 3 * DEADLINE_SECONDS
# If the program is gone or crashes, most hosts would let the call through.
OR_DENY = " || exit 2"


class Scope(StrEnum):
    USER = "user"
    PROJECT = "project"
    MANAGED = "managed"


FILES = {
    "claude": (".claude/settings.json", ".claude/settings.json", "etc/claude-code/managed-settings.json"),
    "codex": (".codex/hooks.json", ".codex/hooks.json", "etc/codex/requirements.toml"),
    "gemini": (".gemini/settings.json", ".gemini/settings.json", "etc/gemini-cli/settings.json"),
    "copilot": (
        ".copilot/hooks/foresign.json",
        ".github/hooks/foresign.json",
        "etc/github-copilot/policy.d/foresign.json",
    ),
    "cursor": (".cursor/hooks.json", ".cursor/hooks.json", "etc/cursor/hooks.json"),
}
FLAT = ("copilot", "cursor")


@dataclass(frozen=True)
class Settings:
    """One host's settings file."""

    host: str
    file: Path

    @classmethod
    def at(cls, host: str, scope: Scope, root: Path = Path("/")) -> "Settings":
        user, project, managed = FILES[host]
        if scope is Scope.USER and (moved := os.environ.get(MOVED_BY.get(host, ""))):
            return cls(host, Path(moved, user.partition("/")[2]))
        return cls(
            host, {Scope.USER: Path.home() / user, Scope.PROJECT: Path.cwd() / project}.get(scope, root / managed)
        )

    @property
    def text(self) -> str:
        return read_text(self.file) if self.file.exists() else ""

    def read(self) -> JsonObject:
        try:
            text = self.text
            data = parse_toml(text, self.file) if self.file.suffix == ".toml" else _parse_json(text)
        except ValueError as error:
            raise FileError(self.file, f"is not valid JSON: {error}", advice="mend it first") from None
        hooks = data.get("hooks", {}) if isinstance(data, dict) else None
        if not isinstance(hooks, dict) or not all(isinstance(hooks.get(event, []), list) for event in self.events):
            raise FileError(self.file, "does not have its hooks as lists under `hooks`", advice="mend it first")
        return dict(data)

    def render(self, data: JsonObject) -> str:
        return (
            tomli_w.dumps(data)
            if self.file.suffix == ".toml"
            else json.dumps(data, indent=2, ensure_ascii=False) + "\n"
        )

    @property
    def events(self) -> tuple[str, ...]:
        host = HOSTS[self.host]
        return host.before + host.after + host.at_start

    def with_hook(self, command: str) -> JsonObject:
        data = self.read()
        hooks = data.setdefault("hooks", {})
        for event in self.events:
            if [it for it in hooks.get(event, []) if _commands_in(it)] != [entry := self._entry(command)]:
                hooks[event] = [*_without_ours(hooks.get(event, [])), entry]
        return {"version": 1, **data} if self.host in FLAT else data

    def without_hook(self) -> JsonObject:
        data = self.read()
        hooks = data.get("hooks", {})
        for event in [it for it in self.events if any(map(_commands_in, hooks.get(it, [])))]:
            hooks[event] = _without_ours(hooks[event])
            if not hooks[event]:
                del hooks[event]
            if not hooks:
                del data["hooks"]
        return data

    def commands(self) -> list[str]:
        return [
            it
            for event in self.events
            for entry in self.read().get("hooks", {}).get(event, [])
            for it in _commands_in(entry)
        ]

    def _entry(self, command: str) -> JsonObject:
        match self.host:
            case "copilot":
                return {"type": "command", "bash": command, "timeoutSec": HOST_SECONDS}
            case "cursor":
                return {"command": command, "timeout": HOST_SECONDS, "failClosed": True}
            case "gemini":
                return {"hooks": [{"type": "command", "command": command, "timeout": HOST_SECONDS * 1000}]}
        return {"hooks": [{"type": "command", "command": command, "timeout": HOST_SECONDS, "onFailure": "block"}]}


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text.strip() or "{}")
    except ValueError:  # some hosts allow comments
        return json5.loads(text)


def _commands_in(entry: Any) -> list[str]:
    """Foresign's own."""
    if not isinstance(entry, dict):
        return []
    command = entry.get("command") or entry.get("bash")
    inner = entry["hooks"] if isinstance(entry.get("hooks"), list) else []
    is_ours = isinstance(command, str) and any(
        f"{PROGRAM}{end} {host} --" in command for host in HOSTS for end in ("", "'")
    )
    return [str(command)] if is_ours else [it for each in inner for it in _commands_in(each)]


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
    return [it for it in dict.fromkeys(Settings.at(host, scope, root) for scope in scopes) if it.commands()]


def faults_of(settings: Settings, root: Path = Path("/")) -> Iterator[str]:
    """Why the hook that is in this file is not in force, as far as files and a probe can show."""
    command, host = settings.commands()[0], settings.host
    if settings.with_hook(command) != settings.read() or not command.endswith(OR_DENY) or f" {host} --" not in command:
        yield (
            "its entries are out of date or changed, so some calls or secrets may pass:"
            f" run `foresign hooks install {host}` again, with the same options"
        )
    is_managed, files = (
        settings == Settings.at(host, Scope.MANAGED, root),
        [Settings.at(host, it, root) for it in Scope],
    )
    files += [Settings(host, Path(".claude/settings.local.json").absolute())] * (host == "claude")
    files += [_codex_config()] * (host == "codex")
    for other in [settings] if is_managed else files:
        data = other.read()
        switches = data.get("hooksConfig") or {}
        is_barred = not is_managed and (data.get("allowManagedHooksOnly") or data.get("allow_managed_hooks_only"))
        if (
            data.get("disableAllHooks")
            or is_barred
            or switches.get("enabled") is False
            or False in map((data.get("features") or {}).get, ("hooks", "codex_hooks"))
            or command in switches.get("disabled", ())
        ):
            yield f"{other.file} switches it off"
    if host == "codex" and not is_managed and not _is_trusted_by_codex(settings):
        yield "Codex skips a hook until you trust it: start Codex and use /hooks"
    try:
        probe = [*shlex.split(command.removesuffix(OR_DENY)), "--probe"]
        done = subprocess.run(probe, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=HOST_SECONDS)
        if done.returncode:
            yield f"it denies every call. {done.stderr.strip()}"
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        yield f"it denies every call, as its program cannot be run ({error})"


def _codex_config() -> Settings:
    return Settings("codex", Settings.at("codex", Scope.USER).file.with_name("config.toml"))


def _is_trusted_by_codex(settings: Settings) -> bool:
    """It trusts each entry by its place and its hash, so a changed command must be trusted again."""
    states = _codex_config().read().get("hooks", {}).get("state", {})

    def is_trusted(event: str, position: int, entry: JsonObject) -> bool:
        identity = {"event_name": event, "hooks": [{**it, "async": False} for it in entry["hooks"]]}
        digest = sha256(json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode())
        state = states.get(f"{settings.file}:{event}:{position}:0", {})
        return bool(state.get("trusted_hash") == f"sha256:{digest.hexdigest()}" and state.get("enabled", True))

    return all(
        "hooks" in entry and is_trusted(snake_case(event), position, entry)
        for event in settings.events
        for position, entry in enumerate(settings.read()["hooks"].get(event, []))
        if _commands_in(entry)
    )
