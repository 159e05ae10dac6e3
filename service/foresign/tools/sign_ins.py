"""Foresign's OAuth sign-ins at its upstreams. Every principal shares them, as it would a key in `headers`."""

import json
import math
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from mcp.client.oauth import (
    FileOAuthStore,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthStore,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
    client_credentials,
)

from foresign.config import Config, OAuthConfig
from foresign.errors import FileError, ForesignError
from foresign.model.text import leaves
from foresign.store.keys import KeyFile
from foresign.support.known_secrets.matching import KnownSecrets, Secret
from foresign.support.network import http_client

ANY_PORT = "http://127.0.0.1:0/{issuer_hash}/callback"
FOR_REGISTERED_CLIENTS = "http://127.0.0.1:8766/callback"
STORE_FILE = "oauth.sqlite3"
SECRET_MEMBERS = ("access_token", "refresh_token", "id_token", "client_secret", "registration_access_token")


async def auth_for(name: str, config: Config) -> UserAuth:
    """The SDK renews its tokens, under a lock in the store, so that processes which race do it once."""
    upstream = config.upstreams[name]
    try:
        settings = {upstream.url or "": _settings(upstream.oauth or OAuthConfig())}
    except ValueError as error:
        raise ForesignError(f"upstreams.{name}.oauth: {error}") from None
    store = _MaskedStore(await open_store(config), config.secrets)
    return OAuthApp("Foresign", store=store, server_settings=settings, http_client_factory=http_client).auth(
        upstream.url or "", user_id=name
    )


async def sign_in_of(name: str, config: Config) -> UserAuth | None:
    """None for an upstream that has none."""
    upstream = config.upstreams[name]
    if not upstream.url or upstream.has_own_credential or not (upstream.oauth or config.sign_ins_folder.exists()):
        return None
    auth = await auth_for(name, config)
    return auth if upstream.oauth or (await auth.status()).state != "not_authorized" else None


async def open_store(config: Config) -> OAuthStore:
    """Encrypted. Before there is a log there is no key, so nothing that a check fetches is kept."""
    if not config.key_file.exists():
        return InMemoryOAuthStore()
    config.state_dir.mkdir(0o700, parents=True, exist_ok=True)
    store = FileOAuthStore(config.sign_ins_folder, encryption_key=KeyFile.load(config.key_file).key_for("sign-ins"))
    for key, value, expires in _in_clear(config.sign_ins_folder / STORE_FILE):
        # To this store a clear value is no value, so one transaction overwrites it, and only one process does.
        lifetime = None if math.isinf(expires) else math.ceil(expires - time.time())
        await store.compare_and_set(_StoredKey(kind=key), None, value, lifetime)
    return store


@dataclass
class _MaskedStore:
    """Every token passes through the store before it is used, so here it becomes known as one to mask."""

    store: OAuthStore
    secrets: KnownSecrets

    async def get(self, key: StoreKey) -> str | None:
        self._note(key, value := await self.store.get(key))
        return value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        self._note(key, value)
        return await self.store.compare_and_set(key, expected, value, ttl)

    def _note(self, key: StoreKey, value: str | None) -> None:
        with suppress(ValueError):
            members = leaves(json.loads(value or "null"))
            self.secrets.renew(str(key), [Secret(str(text)) for name, text in members if name in SECRET_MEMBERS])


class _StoredKey(StoreKey):
    """A key as the file has it. It is a hash, from which its parts cannot be worked out."""

    def __str__(self) -> str:
        return self.kind


def _in_clear(file: Path) -> list[tuple[str, str, float]]:
    """What release 0.1.0 stored."""
    if not file.exists():
        return []
    try:
        with closing(sqlite3.connect(file)) as stored:
            if not stored.execute("PRAGMA table_info(entries)").fetchall():  # another process is creating it
                return []
            return stored.execute("SELECT key, value, expires_at FROM entries WHERE typeof(value) = 'text'").fetchall()
    except sqlite3.Error as error:
        raise FileError(file, f"cannot be read ({error})", advice="remove it, and run `foresign login` again") from None


def _settings(oauth: OAuthConfig) -> ServerSettings:
    client = None
    if oauth.client_id and oauth.issuer:
        client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=oauth.client_secret)
    is_for_a_server = oauth.grant == "client_credentials"
    return ServerSettings(
        client=client,
        issuer=oauth.issuer,
        resource=oauth.resource,
        grant=client_credentials if is_for_a_server else None,
        scopes=(oauth.scopes or []) if is_for_a_server else oauth.scopes,
        redirect_uri=oauth.redirect_uri or (FOR_REGISTERED_CLIENTS if client else ANY_PORT),
        allow_fixed_redirect_uri=bool(oauth.issuer or oauth.redirect_uri),
    )
