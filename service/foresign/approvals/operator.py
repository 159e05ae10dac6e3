"""The person at the command line."""

import os
import pwd
from dataclasses import replace

from foresign.config import Config
from foresign.errors import CheckFailedError
from foresign.model.clock import system_clock
from foresign.model.decision import DEFAULT_APPROVERS
from foresign.model.people import linked
from foresign.model.principal import Principal
from foresign.store import tokens
from foresign.store.database import Database

TOKEN_VARIABLE = "FORESIGN_TOKEN"  # noqa: S105


def operator(database: Database, config: Config) -> Principal:
    """As a voter. An account that has a person's token as its namesake can be told from other people."""
    voter = _signed_in(database, config)
    with database.reading() as connection:
        namesake = tokens.holder_named(connection, voter.id.removeprefix("os:"), system_clock())
    if namesake and namesake.is_person:
        voter = replace(voter, aliases=frozenset({namesake.id}))
    return linked(voter, config.people)


def _signed_in(database: Database, config: Config) -> Principal:
    """The holder of FORESIGN_TOKEN or, without one, the user who owns the state folder or key, in `approvers` only."""
    if (secret := os.environ.get(TOKEN_VARIABLE)) is not None:
        now = system_clock()
        with database.reading() as connection:
            return tokens.holder_of(tokens.by_digest(connection, tokens.digest_of_secret(secret.strip())), now)
    user, owned = os.geteuid(), config.key_file if config.database else config.state_dir
    if config.database and not owned.exists():
        owned = config.file
    if owned.stat().st_uid != user:
        raise CheckFailedError(f"you do not own {owned}", advice=f"set {TOKEN_VARIABLE} to your own token")
    try:
        name = pwd.getpwuid(user).pw_name
    except KeyError:
        name = str(user)
    return Principal(f"os:{name}", frozenset({DEFAULT_APPROVERS}), is_person=True)


def operator_name(database: Database, config: Config) -> str:
    """For the record of an administrative change, which no agent's token may make."""
    if not (person := _signed_in(database, config)).is_person:
        raise CheckFailedError(f"{TOKEN_VARIABLE} is an agent's token", advice="unset it, or use a person's")
    return person.id
