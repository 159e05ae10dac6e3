"""The person at the command line."""

import os
import pwd
from pathlib import Path

from foresign.errors import CheckFailedError
from foresign.model.decision import DEFAULT_APPROVERS
from foresign.model.principal import Principal


def state_owner(state_dir: Path) -> Principal:
    """The operating-system user who owns the state folder, who is in `approvers` and no other group."""
    user = os.geteuid()
    if state_dir.stat().st_uid != user:
        raise CheckFailedError(f"you do not own {state_dir}", advice="run this as the user who does")
    try:
        name = pwd.getpwuid(user).pw_name
    except KeyError:
        name = str(user)
    return Principal(f"os:{name}", frozenset({DEFAULT_APPROVERS}), is_person=True)
