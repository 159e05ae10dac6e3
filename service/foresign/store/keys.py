"""The signing key's file."""

import secrets
from pathlib import Path

from foresign.errors import StoreError
from foresign.files import read_text, replacing
from foresign_audit.note import SignerKey

RESTORE_ADVICE = "restore it from a backup: a new key could not vouch for the existing log"


def load_key(path: Path) -> SignerKey:
    if not path.exists():
        raise StoreError(f"{path}: the log's signing key is missing", advice=RESTORE_ADVICE)
    try:
        return SignerKey.parse(read_text(path))
    except ValueError:
        raise StoreError(f"{path}: not a Foresign signing key", advice=RESTORE_ADVICE) from None


def key_for_new_log(path: Path) -> SignerKey:
    if path.exists():
        return load_key(path)
    key = SignerKey.generate(f"foresign/{secrets.token_hex(8)}")
    save_key(path, key)
    return key


def save_key(path: Path, key: SignerKey) -> None:
    with replacing(path) as file:
        file.write(key.serialise())
