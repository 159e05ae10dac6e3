"""What a tool's definition suggests about it. None of it counts until a person accepts it."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from foresign.model.capability import Capability
from foresign.model.text import snake_case

# The gravest first, so that `get_and_delete` is not taken for a read.
VERBS = {
    "destructive": "delete remove drop destroy purge erase reset kill truncate revoke exec execute run send pay merge",
    "write": "write create add update edit set put insert append move rename commit upload save post push checkout",
    "read": "read get list search find show describe view status diff log lookup count",
}
TAGS = ("read", "write", "destructive", "outbound", "untrusted")
SHELL_ARGUMENTS = ("command", "cmd", "command_line", "commands", "script")
SAYS_SHELL = re.compile(r"shell|bash|terminal|\b(?:run|exec)\w* (?:an? |the |allowed |system )*(?:command|process)")
SAYS_OTHER_LANGUAGE = re.compile(r"powershell|redis|mongo|applescript|javascript|python (?:code|script)")
SQL_NAMES = (
    "postgres",
    "mysql",
    "sqlite",
    "duckdb",
    "snowflake",
    "bigquery",
    "clickhouse",
    "oracle",
    "redshift",
    "trino",
)
DIALECT_BY_WORD = {name: name for name in SQL_NAMES} | {"supabase": "postgres", "mariadb": "mysql", "mssql": "tsql"}


@dataclass(frozen=True)
class Suggestion:
    capability: str
    tag: str
    evidence: str


@dataclass(frozen=True)
class Declaration:
    """That an argument holds shell text or, with a dialect, SQL."""

    capability: str
    argument: str
    dialect: str | None
    evidence: str


@cache
def _known_servers() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("known_servers.toml").read_text("utf-8"))


def _reviewed(launch: str) -> dict[str, Any]:
    """By the command that the user wrote, and never by what the server calls itself."""
    for server in _known_servers().values():
        names = "|".join(map(re.escape, server["packages"].split()))
        if re.search(rf"(?:^|[ /=])(?:{names})(?:$|[ /@:=])", launch.replace("_", "-")):
            return dict(server)
    return {}


def tags_for(capability: Capability, launch: str) -> list[Suggestion]:
    server = _reviewed(launch)
    if tags := [tag for tag in TAGS if capability.tool in server.get(tag, "").split()]:
        return [Suggestion(capability.name, tag, f"reviewed for version {server['version']}") for tag in tags]
    if any(_shell_arguments(capability)):
        return [Suggestion(capability.name, "destructive", "it runs commands")]
    hinted, named = _from_hints(capability), _from_name(capability)
    if hinted and named and hinted.tag != named.tag and "read" in (hinted.tag, named.tag):
        graver = named if hinted.tag == "read" else hinted
        return [Suggestion(capability.name, graver.tag, f"in doubt: {hinted.evidence}, but {named.evidence}")]
    guess = named if named and named.tag == "destructive" else hinted or named
    return [guess] if guess else []


def declarations_for(capability: Capability, launch: str) -> list[Declaration]:
    name, server = capability.name, _reviewed(launch)
    if (sql := server.get("sql", {}).get(capability.tool)) and sql["argument"] in capability.shape.property_names:
        return [Declaration(name, sql["argument"], sql["dialect"], f"reviewed for version {server['version']}")]
    if arguments := _shell_arguments(capability):
        return [Declaration(name, argument, None, "it says that it runs commands") for argument in arguments]
    clues = f"{_about(capability)} {launch.lower()}"
    dialects = {dialect for word, dialect in DIALECT_BY_WORD.items() if word in clues}
    dialect, remark = (dialects.pop(), "") if len(dialects) == 1 else ("postgres", ". The dialect is a guess: check it")
    evidence = f"it says that it runs SQL{remark}"
    return [Declaration(name, argument, dialect, evidence) for argument in _sql_arguments(capability)]


def _about(capability: Capability) -> str:
    return f"{snake_case(capability.tool).replace('_', ' ')}. {capability.description[:500]}".lower()


def _text_arguments(capability: Capability) -> Iterator[str]:
    for name in sorted(capability.shape.property_names):
        shape = capability.shape.member(name)
        is_a_choice = any("enum" in schema for schema in shape.schemas)
        if name.isprintable() and shape.types & {"string", "array"} and not is_a_choice:
            yield name


def _shell_arguments(capability: Capability) -> list[str]:
    if not SAYS_SHELL.search(about := _about(capability)) or SAYS_OTHER_LANGUAGE.search(about):
        return []
    return [name for name in _text_arguments(capability) if snake_case(name) in SHELL_ARGUMENTS]


def _sql_arguments(capability: Capability) -> Iterator[str]:
    for name in _text_arguments(capability):
        described = " ".join(str(part.get("description", "")) for part in capability.shape.member(name).schemas)
        says_sql = re.search(r"\b(?:my|postgre)?sql(?:ite)?\b", f"{_about(capability)} {described.lower()}")
        if "sql" in snake_case(name).split("_") or (
            says_sql and name in ("query", "statement", "queries", "statements")
        ):
            yield name


def _from_hints(capability: Capability) -> Suggestion | None:
    hints = capability.definition.get("annotations") or {}
    if hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True:
        return Suggestion(capability.name, "destructive", "it claims to be destructive")
    if hints.get("readOnlyHint") is True:
        return Suggestion(capability.name, "read", "it claims to be read-only")
    if hints.get("destructiveHint") is False:
        return Suggestion(capability.name, "write", "it claims to change things without destroying any")
    if hints.get("readOnlyHint") is False:  # MCP's default for such a tool
        return Suggestion(capability.name, "destructive", "it claims to change things")
    return None


def _from_name(capability: Capability) -> Suggestion | None:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", capability.tool)]
    matches = ((tag, word) for tag, verbs in VERBS.items() for word in words if word in verbs.split())
    return next((Suggestion(capability.name, tag, f"its name says {word!r}") for tag, word in matches), None)


def takes_shell_text(tool: Capability, launch: str) -> bool:
    return any(not declared.dialect for declared in declarations_for(tool, launch))
