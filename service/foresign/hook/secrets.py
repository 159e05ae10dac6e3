"""What a hook masks itself, before it reports a result: only this machine can read its token and its secret files."""

from __future__ import annotations

import os

from foresign.hook import HookError
from foresign.known_secrets.matching import KnownSecrets, Secret

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def without_secrets_here(result: Any, search: dict[str, Any] | None, token: str | None) -> Any:
    known = _secrets_under(search) if search else KnownSecrets()
    known.add([Secret(token)] if token else [])
    # Claude Code saves a long output to a file, and tells the model to read the rest there.
    if search and known and isinstance(result, dict) and (saved := result.get("persistedOutputPath")):
        _mask_file(saved, known)
    return known.without(result)


def could_show_secrets(search: dict[str, Any], token_file: str | None) -> bool:
    folders = tuple(os.path.join(os.path.realpath(folder), "") for folder in search["folders"])
    return bool((token_file and os.path.realpath(token_file).startswith(folders)) or _secrets_under(search))


def _secrets_under(search: dict[str, Any]) -> KnownSecrets:
    from foresign.known_secrets.files import Search, TooMuchError

    try:
        return Search(**search).secrets()
    except TooMuchError as error:
        raise HookError(str(error)) from None


def _mask_file(path: str, known: KnownSecrets) -> None:
    with open(path, "r+", encoding="utf-8", errors="surrogateescape", newline="") as file:
        shown, found = known.mask(file.read())
        if found:
            file.seek(0)
            file.write(shown)
            file.truncate()
