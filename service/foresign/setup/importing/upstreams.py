"""Turning each entry into an upstream's settings, or into the reason why it is left out."""

import io
import os
import re
import shlex
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path
from typing import Annotated, Any

import tomlkit
from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from foresign.config import SERVER_NAME
from foresign.errors import FileError
from foresign.model.capability import BUILT_IN_SERVERS
from foresign.setup.importing.client_file import ClientFile, Entry
from foresign.setup.importing.clients import map_strings
from foresign.setup.importing.variables import Rewriter, UnsetError, Variable, escape, names_in_use
from foresign.support.files import read_text

MAX_NAME = 32
KINDS = frozenset({"", "stdio", "local", "http", "streamablehttp", "remote", "sse"})
IF_REMOTE = 'if its paths are not on this machine, give it `paths = "remote"`'
REMARKS = frozenset({"description", "name", "version", "gallery", "source", "display_name", "bundled"})
WORKS_ELSEWHERE = re.compile(r"github|gitlab|bitbucket|gitea|azure-devops|dropbox|gdrive|(?<![a-z])(?:s3|ssh)(?![a-z])")
FILESYSTEM_SERVER = re.compile(r"server-filesystem(@[^/]*|/dist/index\.js)?$")


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, BeforeValidator(_as_text), Field(max_length=20_000, pattern=r"^[^\x00]*$")]


class OAuth(BaseModel):
    client_id: Text = Field("", validation_alias=AliasChoices("clientId", "client_id", "CLIENT_ID"))
    scopes: list[Text] | Text = Field("", validation_alias=AliasChoices("scopes", "scope"))


class Server(BaseModel, extra="allow"):
    """An entry in any of the clients' spellings."""

    type: Text = Field("", validation_alias=AliasChoices("type", "transport", "transportType"))
    command: Text = ""
    args: list[Text] = []
    env: dict[Text, Text | None] = {}
    env_file: Text = Field("", validation_alias="envFile")
    cwd: Text = ""
    url: Text = Field("", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[Text, Text | None] = {}
    oauth: OAuth | bool | Text = False
    scopes: list[Text] = []
    tool_timeout_sec: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    startup_timeout_sec: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    disabled: bool = False
    enabled: bool = True

    @property
    def kind(self) -> str:
        return re.sub(r"[-_]", "", self.type.lower())


class LeftOutError(Exception):
    """Says why an entry is not imported, without quoting any of its values."""


@dataclass
class Imported:
    entry: Entry
    name: str = ""
    left_out: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    expanded: dict[str, Any] | None = field(default=None, repr=False)
    """The settings with their secrets, when every one is known."""
    notes: list[str] = field(default_factory=list)
    has_relative_paths: bool = False


def import_entries(client: ClientFile) -> list[Imported]:
    """One result for every entry, in the file's order."""
    results, variable_names = [Imported(entry) for entry in client.entries], names_in_use(client.entries)
    for result in results:
        try:
            server = _as_server(result.entry)
            taken, in_file = {other.name for other in results}, {entry.name for entry in client.entries}
            result.name = _free_name(result.entry.name, taken, in_file)
            rewriter = Rewriter(result.name, result.entry, server.env, variable_names)
            _Conversion(result, server, rewriter, client.path).run()
        except LeftOutError as reason:
            result.name, result.left_out = "", str(reason)
    return results


def as_toml(upstreams: list[Imported]) -> str:
    return "\n" + tomlkit.dumps({"upstreams": {upstream.name: upstream.settings for upstream in upstreams}})


def _as_server(entry: Entry) -> Server:
    if entry.superseded:
        raise LeftOutError("a later entry has the same name, and the client uses that one")
    if not isinstance(entry.settings, dict):
        raise LeftOutError("it is not a JSON object")
    try:
        server = Server.model_validate({key: value for key, value in entry.settings.items() if value is not None})
    except ValidationError as failure:
        error = failure.errors()[0]
        raise LeftOutError(f"{'.'.join(map(str, error['loc']))}: {error['msg']}") from None
    if server.disabled or not server.enabled or entry.switched_off:
        raise LeftOutError("it is disabled in the client")
    if server.kind not in KINDS:
        raise LeftOutError(f"Foresign speaks stdio, HTTP and SSE, and not {server.type!r}")
    if server.command and server.url and server.kind:
        setattr(server, "url" if server.kind in ("stdio", "local") else "command", "")
    if bool(server.command) == bool(server.url):
        is_extension = not server.command and {"settings", "uses"} & {*(server.model_extra or ())}
        raise LeftOutError(
            "the client installs and starts it" if is_extension else "it needs either `command` or `url`"
        )
    _split_command_line(server)
    if _is_foresign([server.command, *server.args]):
        raise LeftOutError("it is Foresign itself")
    return server


def _split_command_line(server: Server) -> None:
    """Cursor takes a whole command line as `command`."""
    is_one_path = os.path.exists(server.command) or ("/" in server.command.partition(" ")[0] and server.args)
    if " " in server.command.strip() and not is_one_path and "\\" not in server.command:
        with suppress(ValueError):
            server.command, *server.args = *shlex.split(server.command), *server.args


def _is_foresign(words: list[str]) -> bool:
    programs = [re.split(r"[@=\[]|\.exe$", os.path.basename(word))[0] for word in words]
    return any(program == "foresign" and following == "serve" for program, following in pairwise(programs))


def _free_name(wanted: str, taken: Collection[str], in_file: Collection[str]) -> str:
    """A made-up name never displaces an entry that already has it."""
    base = wanted
    if not SERVER_NAME.fullmatch(base) or len(base) > MAX_NAME:
        unaccented = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", wanted))
        base = "-".join(re.findall(r"[A-Za-z0-9]+", unaccented))[-MAX_NAME:].strip("-") or "server"
    if base in BUILT_IN_SERVERS:
        base += "-mcp"
    names = (base if n == 1 else f"{base[: MAX_NAME - len(str(n)) - 1].rstrip('-_')}-{n}" for n in count(1))
    return next(name for name in names if name not in taken and (name == wanted or name not in in_file))


class _Conversion:
    def __init__(self, result: Imported, server: Server, rewriter: Rewriter, source: Path) -> None:
        self._result = result
        self._server = server
        self._rewriter = rewriter
        self._workspace = result.entry.workspace
        self._source = source

    def run(self) -> None:
        result, server = self._result, self._server
        settings = self._local() if server.command else self._remote()
        settings |= {"timeout": server.tool_timeout_sec, "start_timeout": server.startup_timeout_sec}
        result.settings = {key: value for key, value in settings.items() if value}
        result.variables = self._rewriter.variables
        with suppress(UnsetError):
            result.expanded = map_strings(result.settings, self._rewriter.expand)
        if result.entry.only_in_workspace:
            result.notes.append(f"it was only for {self._workspace}; now it serves wherever Foresign does")
        unused = {"headers"} if server.command else {"args", "env", "env_file", "cwd"}
        ignored = [key for key, value in server if value and key in {*(server.model_extra or ()), *unused} - REMARKS]
        if ignored:
            result.notes.append(f"not carried over: {', '.join(ignored)}")

    def _remote(self) -> dict[str, Any]:
        url = self._rewriter.argument(self._server.url.strip(), "url")
        if not re.fullmatch(r"https?://[^\s/?#]+\S*|\$\{.*", url):
            raise LeftOutError("its url is not an http:// or https:// address")
        transport = "sse" if self._server.kind == "sse" else None
        headers = self._values(self._server.headers, "headers")
        oauth = None if "authorization" in map(str.lower, headers) else self._oauth()
        return {"url": url, "transport": transport, "headers": headers, "oauth": oauth}

    def _oauth(self) -> dict[str, Any] | None:
        name, oauth = self._result.name, self._server.oauth
        given = oauth if isinstance(oauth, OAuth) else OAuth.model_validate({})
        if given.client_id:
            self._result.notes.append(f"its OAuth client is not carried over: set it under [upstreams.{name}.oauth]")
        self._result.notes.append(f"if it needs a sign-in, run `foresign login {name}`")
        scopes = self._server.scopes or (given.scopes if isinstance(given.scopes, list) else [given.scopes])
        return {"scopes": words} if (words := " ".join(scopes).split()) else None

    def _local(self) -> dict[str, Any]:
        server, rewriter = self._server, self._rewriter
        command = rewriter.argument(server.command, "command")
        pairs = enumerate(pairwise(["", *server.args]))
        args = [rewriter.argument(text, f"args[{index}]", previous) for index, (previous, text) in pairs]
        inherited = {key: value for key, value in self._env_file().items() if key not in server.env}
        env = self._values(inherited, "envFile") | self._values(server.env, "env")
        cwd = _joined(escape(str(self._workspace or "")), rewriter.plain(server.cwd))
        if not cwd and any(word == "." or word.startswith(("./", "../")) for word in (command, *args)):
            self._result.has_relative_paths = True
            self._result.notes.append("its relative paths now start at Foresign's folder: set `cwd` if that is wrong")
        if WORKS_ELSEWHERE.search(" ".join([command, *(word for word in args if not word.startswith(("/", "~")))])):
            self._result.notes.append(IF_REMOTE)
        path_root = self._path_root([command, *args], cwd)
        return {"command": command, "args": args, "cwd": cwd, "path_root": path_root, "env": env}

    def _values(self, values: dict[str, str | None], origin: str) -> dict[str, str]:
        return {key: self._rewriter.value(text, key, origin) for key, text in values.items() if text is not None}

    def _env_file(self) -> dict[str, str | None]:
        if not self._server.env_file:
            return {}
        try:
            name = os.path.expanduser(self._rewriter.expand(self._rewriter.plain(self._server.env_file)))
            text = read_text((self._workspace or self._source.parent) / name)
        except (UnsetError, FileError):
            self._result.notes.append("its envFile cannot be read: add those variables to its `env`")
            return {}
        return dotenv_values(stream=io.StringIO(text), interpolate=False)

    def _path_root(self, words: list[str], cwd: str) -> str | None:
        """Known only for the filesystem server with one folder, outside a container."""
        named = [index for index, word in enumerate(words) if FILESYSTEM_SERVER.search(word)]
        if not named or os.path.basename(words[0]) in ("docker", "podman", "ssh", "wsl"):
            return None
        folders = words[named[-1] + 1 :]
        if cwd and any(folder.startswith("${") for folder in folders):  # if it is relative, it starts at `cwd`
            return None
        if len(folders) == 1 and not folders[0].startswith("-"):
            return _joined(cwd, folders[0])
        self._result.notes.append("no path_root, as it has not exactly one folder: a relative path is judged in each")
        return None


def _joined(folder: str, path: str) -> str:
    if path.startswith(("~", "${")):
        return path
    return os.path.normpath(os.path.join(folder, path)) if folder or path else ""
