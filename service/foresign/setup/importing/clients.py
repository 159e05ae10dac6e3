"""How each client spells a server's entry. Entries are put into one spelling, and Foresign's own into the client's."""

import os
import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import tomlkit
import yaml

from foresign.model.text import JsonObject, readable_json

FROM_ENVIRONMENT = re.compile(r"\$\{env:(\w+)\}")


class Client(Enum):
    CLAUDE_DESKTOP = auto()
    CLAUDE_CODE = auto()
    """And the many that have taken up its form, such as Cursor, Windsurf and Cline."""
    VS_CODE = auto()
    CODEX = auto()
    GEMINI = auto()
    ZED = auto()
    OPENCODE = auto()
    GOOSE = auto()
    CONTINUE = auto()


class Expansion(Enum):
    """What a client makes of `${...}`."""

    LITERAL = auto()
    """It expands nothing."""
    EDITOR = auto()
    """It expands `${env:NAME}`, `${input:id}` and its own variables."""
    SHELL = auto()
    """It expands `${NAME}` too."""


def expansion_of(client: Client) -> Expansion:
    if client in (Client.CLAUDE_DESKTOP, Client.ZED):
        return Expansion.LITERAL
    return Expansion.SHELL if client in (Client.CLAUDE_CODE, Client.GEMINI) else Expansion.EDITOR


def in_common_spelling(entry: Any, client: Client) -> Any:
    if not isinstance(entry, dict):
        return entry
    entry = dict(entry)
    for name in ("command", "transport"):  # Zed's and Continue's older files nest these
        if isinstance(inner := entry.get(name), dict):
            entry = {key: value for key, value in entry.items() if key != name} | _renamed(inner, path="command")
    entry = _renamed(
        entry, environment="env", envs="env", cmd="command", uri="url", http_headers="headers", auth="oauth"
    )
    if isinstance(words := entry.get("command"), list) and words:
        entry["command"], entry["args"] = words[0], [*words[1:], *_list(entry.get("args"))]
    _add(
        entry,
        "env",
        {name: f"${{env:{name}}}" for key in ("env_vars", "env_keys") for name in _list(entry.pop(key, 0))},
    )
    _add(entry, "headers", {key: f"${{env:{name}}}" for key, name in _table(entry.pop("env_http_headers", 0)).items()})
    if name := entry.pop("bearer_token_env_var", ""):
        _add(entry, "headers", {"Authorization": f"Bearer ${{env:{name}}}"})
    return _as_that_client_reads(entry, client)


def _as_that_client_reads(entry: JsonObject, client: Client) -> Any:
    match client:
        case Client.VS_CODE:
            if isinstance(path := _table(entry.get("env")).get("PATH"), str) and "PATH}" not in path:
                entry["env"] = {**entry["env"], "PATH": f"${{env:PATH}}{os.pathsep}{path}"}
            return entry | _replaced({"args": entry.get("args")}, r"^~(?=/|$)", "${userHome}")
        case Client.GEMINI:
            _to_seconds(entry, "timeout", "tool_timeout_sec", 1000)
            return entry | _replaced({key: entry.get(key) for key in ("env", "headers")}, r"\$([A-Za-z_]\w*)", r"${\1}")
        case Client.CODEX:
            _to_seconds(entry, "startup_timeout_ms", "startup_timeout_sec", 1000)
        case Client.GOOSE:
            _to_seconds(entry, "timeout", "tool_timeout_sec", 1)
            return entry | _replaced({"headers": entry.get("headers")}, r"\$\{?(?!env:)([A-Za-z_]\w*)\}?", r"${env:\1}")
        case Client.CLAUDE_CODE if entry.keys() & {"autoApprove", "alwaysAllow"}:  # Cline and its kin
            _to_seconds(entry, "timeout", "tool_timeout_sec", 1)
        case Client.OPENCODE:
            return _replaced(
                _replaced(entry, r"(?<!\$)\{env:(\w+)\}", r"${env:\1}"), r"\{file:(.+?)\}", r"${config:\1}"
            )
        case Client.CONTINUE:
            _add(entry, "headers", _table(_table(entry.pop("requestOptions", 0)).get("headers")))
            return _replaced(entry, r"\$\{\{ *secrets\.(\w+) *\}\}", r"${env:\1}")
    return entry


def entry_for(client: Client, launch: JsonObject, env: dict[str, str]) -> str:
    """The text to put in that client's file."""
    passed_on = [name for name, value in env.items() if value == f"${{env:{name}}}"]
    literal = {name: value for name, value in env.items() if name not in passed_on}
    match client:
        case Client.CODEX:
            return tomlkit.dumps({"mcp_servers": {"foresign": _with(launch, env=literal, env_vars=passed_on)}})
        case Client.GOOSE:
            entry = {"name": "foresign", "type": "stdio", "enabled": True, **_renamed(launch, command="cmd")}
            return yaml.safe_dump({"extensions": {"foresign": _with(entry, envs=literal, env_keys=passed_on)}})
        case Client.CONTINUE:
            env = _replaced(env, FROM_ENVIRONMENT.pattern, r"${{ secrets.\1 }}")
            return yaml.safe_dump({"mcpServers": [_with({"name": "foresign", **launch}, env=env)]})
        case Client.OPENCODE:
            env = _replaced(_replaced(env, FROM_ENVIRONMENT.pattern, r"{env:\1}"), r"\$\{config:", "{file:")
            entry = {"type": "local", "command": [launch["command"], *launch["args"]]}
            return readable_json({"mcp": {"foresign": _with(entry, environment=env)}})
        case Client.VS_CODE:
            return readable_json({"servers": {"foresign": _with({"type": "stdio", **launch}, env=env)}})
    return readable_json(
        {"context_servers" if client is Client.ZED else "mcpServers": {"foresign": _with(launch, env=env)}}
    )


def _with(entry: JsonObject, **more: Any) -> JsonObject:
    return entry | {name: value for name, value in more.items() if value}


def _renamed(entry: JsonObject, **names: str) -> JsonObject:
    return {name if names.get(name) in entry else names.get(name, name): value for name, value in entry.items()}


def _add(entry: JsonObject, key: str, more: JsonObject) -> None:
    if more:
        entry[key] = more | _table(entry.get(key))


def _to_seconds(entry: JsonObject, given: str, wanted: str, per_second: int) -> None:
    if type(entry.get(given)) in (int, float):
        entry[wanted] = entry.pop(given) / per_second


def _replaced(value: Any, pattern: str, replacement: str) -> Any:
    return map_strings(value, lambda text: re.sub(pattern, replacement, text))


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: map_strings(member, change) for name, member in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _list(value: Any) -> list[Any]:
    """Codex gives a variable by its name, or as a table that has one."""
    return [item.get("name") if isinstance(item, dict) else item for item in value] if isinstance(value, list) else []


def _table(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}
