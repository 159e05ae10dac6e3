"""Named tokens. Only their hashes are stored; they are random, so a fast hash is enough."""

import re
import secrets
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256

from sqlalchemy import Connection, bindparam, insert, select, update

from foresign.errors import AuthenticationError, ForesignError
from foresign.model.clock import stamp
from foresign.model.principal import Principal
from foresign.model.text import JsonObject, shorten
from foresign.store import tables
from foresign.store.log import Transaction

TOKEN = tables.table_of(tables.Token)
BY_DIGEST = select(TOKEN).where(TOKEN.c.digest == bindparam("digest"))
PREFIX = "fsg_"
# No colon, so a name can never be taken for an `oidc:` subject or an `os:` user.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@+-]{0,99}")


@dataclass(frozen=True)
class Token:
    digest: str
    name: str
    groups: list[str]
    is_person: bool
    owner: str | None
    created: str
    expires: str | None
    revoked: str | None

    def state(self, now: datetime) -> str:
        return "revoked" if self.revoked else "expired" if self.expires and self.expires <= stamp(now) else "active"

    def as_json(self) -> JsonObject:
        return {name: value for name, value in vars(self).items() if name != "digest"}

    def principal(self, now: datetime) -> Principal:
        if (state := self.state(now)) != "active":
            raise AuthenticationError(f"the token is {state}", principal=self.name)
        return Principal(
            self.name, frozenset(self.groups), owner=self.owner, is_person=self.is_person, credential=self.digest
        )


def digest_of_secret(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def by_digest(connection: Connection, digest: str) -> Token:
    if row := connection.execute(BY_DIGEST, {"digest": digest}).mappings().first():
        return Token(**row)
    raise AuthenticationError("the token is not known")


def all_tokens(connection: Connection) -> list[Token]:
    return [Token(**row) for row in connection.execute(select(TOKEN).order_by(TOKEN.c.created)).mappings()]


def create(transaction: Transaction, secret: str, holder: Principal, lifetime: float | None, operator: str) -> None:
    if not NAME.fullmatch(holder.id):
        raise ForesignError(f"{shorten(holder.id)!r} is not a token name", advice="use letters, digits and . _ @ + -")
    if holder.is_person and holder.owner:
        raise ForesignError("a person has no owner", advice="give --person or --owner, not both")
    if _active(transaction, holder.id):
        raise ForesignError(f"{holder.id} already has a token", advice="revoke it first")
    now = transaction.now
    expires = stamp(now, lifetime) if lifetime else None
    groups = sorted(holder.groups)
    token = Token(
        digest_of_secret(secret), holder.id, groups, holder.is_person, holder.owner, stamp(now), expires, None
    )
    transaction.connection.execute(insert(TOKEN), vars(token))
    _record(transaction, "created", token, operator)


def revoke(transaction: Transaction, name: str, operator: str) -> Token:
    return _change(
        transaction, "revoked", replace(_require(transaction, name), revoked=stamp(transaction.now)), operator
    )


def expire(transaction: Transaction, name: str, seconds: float, operator: str) -> Token:
    token = replace(_require(transaction, name), expires=stamp(transaction.now, seconds))
    return _change(transaction, "expiry_set", token, operator)


def _active(transaction: Transaction, name: str) -> Token | None:
    tokens = all_tokens(transaction.connection)
    return next((it for it in tokens if it.name == name and it.state(transaction.now) == "active"), None)


def _require(transaction: Transaction, name: str) -> Token:
    if token := _active(transaction, name):
        return token
    raise ForesignError(f"there is no active token named {shorten(name)!r}", advice="see `foresign token list`")


def _change(transaction: Transaction, event: str, token: Token, operator: str) -> Token:
    change = update(TOKEN).where(TOKEN.c.digest == token.digest)
    transaction.connection.execute(change, {"expires": token.expires, "revoked": token.revoked})
    _record(transaction, event, token, operator)
    return token


def _record(transaction: Transaction, event: str, token: Token, operator: str) -> None:
    holder = {"name": token.name, "groups": token.groups, "person": token.is_person, "owner": token.owner}
    transaction.append("token", {"event": event, **holder, "expires": token.expires, "operator": operator})
    transaction.revise()
