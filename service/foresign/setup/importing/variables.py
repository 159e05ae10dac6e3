"""Rewriting a client's text for foresign.toml, with `${VAR}` wherever a secret or a client's variable stood."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from foresign.setup.importing.client_file import Entry
from foresign.setup.importing.clients import Expansion
from foresign.setup.importing.secrets import SECRET_NAME, Span, merged, secret_spans
from foresign.support.variables import Variables

PLACEHOLDER = re.compile(r"\$\{([^{}]*)\}")
REFERENCE = re.compile(r"(?P<marked>env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>.*))?")
CLIENT_VARIABLE = re.compile(r"(?:input|config|command):.+|workspace(?:Folder|Root).*")
SCHEME = re.compile(r"(?:Bearer|Basic|Token) +", re.IGNORECASE)
# Foresign reads these itself, so an upstream's key must not arrive under one of these names.
RESERVED = frozenset({"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "FORESIGN_TOKEN", "PWD"})


@dataclass(frozen=True)
class Variable:
    in_client: str
    """What to show for it in the client's entry."""
    value: str | None = field(default=None, repr=False)
    """Held in memory, only to start the server once."""


class UnsetError(Exception):
    """Names a variable whose value only the client knows."""


class Rewriter:
    """Rewrites one entry. `taken` holds the names in use by all of them."""

    def __init__(self, server: str, entry: Entry, own_env: Collection[str], taken: set[str]) -> None:
        self.variables: dict[str, Variable] = {}
        self._server = server
        self._entry = entry
        self._own_env = own_env
        self._taken = taken

    def value(self, text: str, key: str, origin: str) -> str:
        """An environment value or a header. Nothing tells a secret one from the rest, so none is copied."""
        if key == "PATH" or _holds_nothing(text) or re.fullmatch(r"\$\{(workspaceFolder|userHome)\}[\w./-]*", text):
            return self.plain(text, in_env=origin == "env")
        keeps_name = origin != "headers" and SECRET_NAME.search(key) and _as_name(key) not in self._taken
        name = key if keeps_name else f"{self._server}_{key}"
        return self._hide(text, name, f"{origin}.{key}", in_env=origin == "env")

    def argument(self, text: str, origin: str, previous: str = "") -> str:
        """An argument, a command or a URL, which is copied but for its secret parts."""
        result, position = "", 0
        for start, end in _spans_to_hide(text, previous):
            shown = result + self.plain(text[position:start])
            label = re.search(r"([A-Za-z][\w-]*)\W*$", text[position:start] or previous)
            name = f"{self._server}_{label[1] if label and SECRET_NAME.search(label[1]) else 'secret'}"
            part = origin if (start, end) == (0, len(text)) else f"{origin}, the part that foresign.toml leaves out"
            result, position = shown + self._hide(text[start:end], name, part), end
        return result + self.plain(text[position:])

    def plain(self, text: str, *, in_env: bool = False) -> str:
        pieces = PLACEHOLDER.split(text)
        pieces[::2] = map(escape, pieces[::2])
        pieces[1::2] = [self._placeholder(inner, in_env) for inner in pieces[1::2]]
        return "".join(pieces)

    def expand(self, text: str) -> str:
        """What the rewritten text will stand for. Raises `UnsetError`."""
        known = {name: variable.value for name, variable in self.variables.items() if variable.value is not None}
        variables = Variables(os.environ | known)
        expanded: str = variables.expand(text)
        for _, name in variables.unset:
            raise UnsetError(name)
        return expanded

    def _hide(self, text: str, name: str, origin: str, *, in_env: bool = False) -> str:
        scratch = Rewriter(self._server, self._entry, self._own_env, set())
        try:
            value = scratch.expand(scratch.plain(text, in_env=in_env))
        except UnsetError:
            value = None
        return self._declare(name, Variable(f"<{self._entry.name}: {origin}>", value))

    def _placeholder(self, inner: str, in_env: bool) -> str:
        original, expansion = f"${{{inner}}}", self._entry.expansion
        if expansion is Expansion.LITERAL:
            return escape(original)
        if known := self._predefined().get(inner):
            return escape(known)
        if CLIENT_VARIABLE.fullmatch(inner):  # the client goes on filling it in, now in Foresign's entry
            declared = [name for name, variable in self.variables.items() if variable.in_client == original]
            name = f"{self._server}_{inner.rpartition(':')[2]}"
            return f"${{{declared[0]}}}" if declared else self._declare(name, Variable(original))
        reference = REFERENCE.fullmatch(inner)
        # Servers such as mcp-remote expand `${NAME}` in their arguments themselves, from their own `env`.
        is_the_servers = not in_env and inner in self._own_env
        if not reference or is_the_servers or (expansion is Expansion.EDITOR and not reference["marked"]):
            return escape(original)
        if reference["name"] != "PATH":  # which every client passes on
            self.variables[reference["name"]] = Variable(original)
        return f"${{{inner.removeprefix('env:')}}}"

    def _predefined(self) -> dict[str, str]:
        known = {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
        if folder := self._entry.workspace:
            known |= dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(folder))
            known["workspaceFolderBasename"] = folder.name
        return known

    def _declare(self, wanted: str, variable: Variable) -> str:
        base = _as_name(wanted)
        candidates = (base if number == 1 else f"{base}_{number}" for number in count(1))
        name = next(candidate for candidate in candidates if candidate not in self._taken)
        self._taken.add(name)
        self.variables[name] = variable
        return f"${{{name}}}"


def names_in_use(entries: list[Entry]) -> set[str]:
    """Names that a new variable must leave alone."""
    references = (REFERENCE.fullmatch(inner) for entry in entries for inner in PLACEHOLDER.findall(str(entry.settings)))
    return {*RESERVED, *(reference["name"] for reference in references if reference)}


def escape(text: str) -> str:
    return text.replace("${", "$${")


def _as_name(text: str) -> str:
    name = re.sub(r"[^A-Z0-9]+", "_", text.upper()).strip("_")
    return name if name[:1].isalpha() else f"MCP_{name}"


def _holds_nothing(text: str) -> bool:
    """Whether it only refers to variables. A default value is not nothing."""
    rest = PLACEHOLDER.sub(lambda found: "" if _is_bare_variable(found[1]) else found[0], text)
    return not SCHEME.sub("", rest, count=1).strip(" :")


def _is_bare_variable(inner: str) -> bool:
    reference = REFERENCE.fullmatch(inner)
    return not reference["default"] if reference else bool(CLIENT_VARIABLE.fullmatch(inner))


def _spans_to_hide(text: str, previous: str) -> list[Span]:
    # Blanking the variables keeps their names from being taken for labels or tokens.
    blanked = PLACEHOLDER.sub(lambda found: "\0" * len(found[0]) if _is_bare_variable(found[1]) else found[0], text)
    spans = secret_spans(text if text.startswith(("${workspaceFolder}", "${userHome}")) else blanked, previous)
    for placeholder in PLACEHOLDER.finditer(blanked):  # one with a default is hidden whole or not at all
        name, _, default = placeholder[1].partition(":-")
        is_cut = any(start < placeholder.end() and placeholder.start() < end for start, end in spans)
        if is_cut or SECRET_NAME.search(name) or secret_spans(default):
            spans.append(placeholder.span())
    # A `$` left just before `${VAR}` would read as an escape.
    spans = merged([(len(text[:start].rstrip("$")), end) for start, end in spans])
    return [(start, end) for start, end in spans if not _holds_nothing(text[start:end])]
