"""A record: a body that the tree covers, and details that the body commits to."""

import json
import ssl
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, TypedDict

from foresign_audit.errors import VerificationError

SALT_SIZE = 16

compact_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Detail(TypedDict):
    salt: str
    value: str


def commitment(salt: bytes, value: str) -> str:
    return sha256(salt + value.encode()).hexdigest()


def seal(fields: Mapping[str, Any], values: Mapping[str, str]) -> tuple[str, dict[str, Detail]]:
    """Return the body's text and its details. Each of `values` is JSON text."""
    details: dict[str, Detail] = {}
    commitments = {}
    for name, value in values.items():
        salt = ssl.RAND_bytes(SALT_SIZE)  # as strong as os.urandom, which gives up the GIL at every call
        details[name] = {"salt": salt.hex(), "value": value}
        commitments[name] = commitment(salt, value)
    return compact_json({**fields, "commitments": commitments} if commitments else fields), details


def check_details(body: Mapping[str, Any], details: object) -> None:
    """Raise unless every disclosed detail is one that the body committed to."""
    commitments = body.get("commitments", {})
    if not isinstance(details, dict) or not isinstance(commitments, dict):
        raise VerificationError("its details are malformed")
    for name, detail in details.items():
        try:
            salt = bytes.fromhex(detail["salt"])
            # With a salt of any length, the start of a value could be moved into the salt.
            well_formed = len(salt) == SALT_SIZE and salt.hex() == detail["salt"] and len(detail) == 2
            matches = well_formed and commitment(salt, detail["value"]) == commitments.get(name)
        except (AttributeError, KeyError, TypeError, ValueError):
            matches = False
        if not matches:
            raise VerificationError(f"its detail {name!r} is not the one that was signed")
