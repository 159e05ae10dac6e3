"""The person at the command line."""

import os
import pwd

from foresign.config import Config
from foresign.errors import CheckFailedError
from foresign.identity import tokens
from foresign.model.decision import DEFAULT_APPROVERS
from foresign.model.principal import Principal
from foresign.store.log import Log

TOKEN_VARIABLE = "FORESIGN_TOKEN"  # noqa: S105


def operator(log: Log, config: Config) -> Principal:
    """The holder of FORESIGN_TOKEN or, without one, the user who owns the state folder or key, in `approvers` only."""
    if (secret := os.environ.get(TOKEN_VARIABLE)) is not None:
        with log.database.reading() as connection:
            return tokens.by_digest(connection, tokens.digest_of_secret(secret.strip())).principal(log.clock())
    user, owned = os.geteuid(), config.key_file if config.database else config.state_dir
    if owned.stat().st_uid != user:
        raise CheckFailedError(f"you do not own {owned}", advice=f"set {TOKEN_VARIABLE} to your own token")
    try:
        name = pwd.getpwuid(user).pw_name
    except KeyError:
        name = str(user)
    return Principal(f"os:{name}", frozenset({DEFAULT_APPROVERS}), is_person=True)


def operator_name(log: Log, config: Config) -> str:
    """For the record of an administrative change, which no agent's token may make."""
    if not (person := operator(log, config)).is_person:
        raise CheckFailedError(f"{TOKEN_VARIABLE} is an agent's token", advice="unset it, or use a person's")
    return person.id
