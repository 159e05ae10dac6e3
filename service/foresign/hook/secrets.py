"""What a hook masks itself, before it reports a result: only this machine can read its token and its secret files."""

from __future__ import annotations

from foresign.hook import OffLimitsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from foresign.known_secrets.matching import KnownSecrets


def secrets_here(search: dict[str, Any] | None, token: str | None) -> KnownSecrets:
    from foresign.known_secrets.matching import KnownSecrets, Secret

    known = _secrets_under(search) if search else KnownSecrets()
    known.add([Secret(token)] if token else [])
    return known


def refuse_if_it_could_show_secrets(search: dict[str, Any], token_file: str | None) -> None:
    """For a host that cannot replace this tool's result."""
    import os

    folders = tuple(os.path.join(os.path.realpath(folder), "") for folder in search["folders"])
    if (token_file and os.path.realpath(token_file).startswith(folders)) or _secrets_under(search):
        raise OffLimitsError("it would read through secret files, and this host cannot mask what it prints")


def _secrets_under(search: dict[str, Any]) -> KnownSecrets:
    from foresign.known_secrets.files import Search

    return Search(**search).secrets()
