"""The sections of foresign.toml."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from foresign.model.arguments import Frozen, freeze
from foresign.model.capability import BUILT_IN_SERVERS, HOST
from foresign.model.principal import Principal
from foresign.model.text import JsonObject
from foresign.model.times import Seconds, parse_duration
from foresign.support.files import Section

SERVER_NAME = re.compile(r"[A-Za-z0-9]+(?:(?:-+|_)[A-Za-z0-9]+)*")
WEBHOOK_SECRET = re.compile(r"(?:whsec_)?(?:[A-Za-z0-9+/]{4}){7,}[A-Za-z0-9+/]{2,4}={0,2}|\$\{.*")
MIB = 1024 * 1024
DEFAULT_MODELS = {"openai": "gpt-5.5", "anthropic": "claude-sonnet-5-5"}


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    if "\n" in str(path).strip() or re.search(r"PRIVATE[+ ]KEY[+-]", str(path)):
        raise ValueError("must be the path of a file, and not its contents")
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return Path(os.path.normpath(folder / os.path.expanduser(path)))


def _server_name(name: str) -> str:
    if name == HOST:
        raise ValueError("this name stands for a coding agent's own tools; rename the server here and in the pack")
    if name in BUILT_IN_SERVERS:
        raise ValueError("this name belongs to a built-in server; choose another")
    if not SERVER_NAME.fullmatch(name) or len(name) > 32:
        raise ValueError("a name has up to 32 letters and digits, joined by hyphens or single underscores")
    return name


def _http_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+\S*|\$\{.*", url):
        raise ValueError("must be an http:// or https:// address")
    return url


Location = Annotated[Path, AfterValidator(_from_config_folder)]
Url = Annotated[str, AfterValidator(_http_url)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Count = Annotated[int, Field(gt=0)]
ServerName = Annotated[str, AfterValidator(_server_name)]
OneOrMoreNames = Annotated[list[Name], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]


class PolicyConfig(Section):
    dir: Location = Path("policies")
    shadow_dir: Location | None = None
    opa_binary: Location | None = None
    opa_url: Url | None = None
    opa_token: str | None = Field(default=None, repr=False)
    timeout: Seconds = 2
    strict: bool = True

    @model_validator(mode="after")
    def _keep_the_shadow_out_of_force(self) -> Self:
        if self.shadow_dir and self.dir.resolve() in self.shadow_dir.resolve().parents:
            raise ValueError("shadow_dir is inside dir, where its rules would be in force")
        return self


class StdioConfig(Section):
    principal: Name = "agent"
    groups: list[Name] = Field(default_factory=list)
    owner: Name | None = None

    def as_principal(self) -> Principal:
        return Principal(self.principal, frozenset(self.groups), owner=self.owner)


class WorkspaceConfig(Section):
    root: Location = Path("workspace")
    enabled: bool = True


class OAuthConfig(Section):
    issuer: Url | None = None
    client_id: Annotated[str, Field(min_length=1)] | None = None
    client_secret: str | None = Field(default=None, repr=False)
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    scopes: list[Annotated[str, Field(pattern=r"^\S+$")]] | None = None
    resource: Name | None = None
    redirect_uri: Url | None = None

    @model_validator(mode="after")
    def _ties_a_client_to_its_issuer(self) -> Self:
        if (self.client_secret or self.grant == "client_credentials") and not (self.client_id and self.client_secret):
            raise ValueError("give both `client_id` and `client_secret`")
        if self.client_id and not self.issuer:
            raise ValueError("with `client_id`, give the `issuer` at which that client is registered")
        return self


class UpstreamConfig(Section):
    command: str | None = None
    args: list[str] = Field(default_factory=list, repr=False)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: Location = Path()
    url: Url | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    transport: Literal["http", "sse"] = "http"
    protocol: Literal["auto", "handshake"] = "auto"
    sampling: bool = True
    timeout: Seconds = 60
    max_timeout: Seconds = 1800
    start_timeout: Seconds = 60
    prefix: bool = True
    path_root: Location | None = None
    paths: Literal["local", "remote"] | None = None
    coerce: bool = False
    unpinned: list[Name] = Field(default_factory=list)
    oauth: OAuthConfig | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`")
        kind, foreign = (
            ("command", {"headers", "transport", "oauth"}) if self.command else ("url", {"args", "env", "cwd"})
        )
        if stray := [key for key in sorted(foreign & self.model_fields_set) if getattr(self, key)]:
            raise ValueError(f"`{stray[0]}` does not go with `{kind}`")
        if self.oauth and self.has_own_credential:
            raise ValueError("give either `oauth` or an Authorization header")
        return self

    @property
    def has_own_credential(self) -> bool:
        return "authorization" in map(str.lower, self.headers)


class ExternalConfig(Section):
    tools: list[Name] = Field(min_length=1)
    catalogue: Location | None = None


class PlanningConfig(Section):
    enabled: bool = True
    provider: Literal["openai", "anthropic"] = "openai"
    model: Name | None = None
    base_url: Url | None = None
    api_key: str | None = Field(default=None, repr=False)
    timeout: Seconds = 120
    reasoning_effort: Effort | None = None
    max_output_tokens: Count = 16_000
    plans_expire: Seconds = 24 * 3600

    @property
    def model_name(self) -> str:
        return self.model or DEFAULT_MODELS[self.provider]

    @property
    def key_variable(self) -> str:
        return f"{self.provider.upper()}_API_KEY"

    @property
    def key(self) -> str | None:
        """A server of one's own may need no key, but the SDKs insist on sending one."""
        return self.api_key or os.environ.get(self.key_variable) or ("none" if self.base_url else None)


class ChecklistConfig(Section):
    enabled: bool = True


class OidcConfig(Section):
    issuer: Url
    audience: Name
    jwks_url: Url | None = None
    scopes: list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]] = Field(default_factory=lambda: ["openid"])
    subject_claim: Name = "sub"
    groups_claim: Name = "groups"
    owner_claim: Name | None = None
    console_client_id: Name | None = None
    console_scopes: Name = "openid profile"
    console_client_secret: str | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _keep_people_apart_from_agents(self) -> Self:
        if self.console_client_id == self.audience:
            raise ValueError("console_client_id must differ from audience, or an agent's JWT would be a person's")
        return self


class HttpConfig(Section):
    public_url: Url | None = None
    allowed_hosts: list[Name] = Field(default_factory=list)
    allowed_origins: list[Url] = Field(default_factory=list)
    session_idle: Seconds = 1800
    enforcers: list[Name] = Field(default_factory=list)
    outcome_deadline: Seconds = 3600
    metrics: Literal["open", "token", "off"] = "token"

    @property
    def base_url(self) -> str | None:
        return self.public_url and self.public_url.rstrip("/").removesuffix("/mcp")


class ApprovalsConfig(Section):
    caller_confirmation: bool = True
    expires: Seconds = 3600
    max_open: Count = 50
    wait: Annotated[float, BeforeValidator(lambda value: 0 if value in (0, "0") else parse_duration(value))] = 0


class ConsoleConfig(Section):
    enabled: bool = True
    address: str = "127.0.0.1:8765"
    auditors: list[Name] = Field(default_factory=lambda: ["auditors"])
    administrators: list[Name] = Field(default_factory=lambda: ["administrators"])
    session: Seconds = 8 * 3600


class WebhookConfig(Section):
    url: Url = Field(repr=False)
    format: Literal["standard", "slack"] = "standard"
    secret: str | None = Field(default=None, repr=False)
    events: tuple[Literal["approval", "checkpoint"], ...] = ("approval",)

    @model_validator(mode="after")
    def _can_be_signed(self) -> Self:
        if self.format == "standard" and not WEBHOOK_SECRET.fullmatch(self.secret or ""):
            raise ValueError("`secret` must be whsec_ and the output of `openssl rand -base64 32`")
        return self


class HistoryConfig(Section):
    expires: Seconds = 24 * 3600
    sessions: bool = False


class AuditConfig(Section):
    max_result_bytes: Annotated[int, Field(ge=0)] = 64 * 1024
    redact: frozenset[str] = frozenset({"credential"})
    retention: Seconds | None = None
    checkpoint_dir: Location | None = None
    checkpoint_interval: Seconds = 300


class SnapshotsConfig(Section):
    expires: Seconds = 7 * 24 * 3600
    max_bytes: Count = 1024 * MIB


class Limits(Section):
    argument_bytes: Count = 4 * MIB
    argument_depth: Annotated[int, Field(gt=0, le=100)] = 32
    message_bytes: Count = 64 * MIB
    steps: Count = 50
    body_bytes: Count = 8 * MIB
    requests_per_minute: Count = 60_000
    calls_in_flight: Count = 2048
    calls_per_server: Count = 512

    def freeze(self, arguments: JsonObject) -> Frozen:
        return freeze(arguments, self.argument_bytes, self.argument_depth)
