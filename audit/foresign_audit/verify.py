"""Verify an export with nothing but a public key.

1. The header names this format and the key's log.
2. Records are numbered from 0 without a gap, and each disclosed detail matches its commitment.
3. The file ends with a checkpoint that the key signed.
4. The records' tree has that checkpoint's size and root.
5. If an earlier checkpoint is given, the key signed it too and the tree passed through it.

It reads the file once, in constant memory, and raises at the first fault.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from foresign_audit.checkpoint import Checkpoint
from foresign_audit.errors import VerificationError
from foresign_audit.export import FORMAT, read_lines
from foresign_audit.note import VerifierKey
from foresign_audit.record import check_details
from foresign_audit.tree import Tree, leaf_hash

RECORD_FIELDS = frozenset({"type", "index", "body", "hash", "details"})


@dataclass(frozen=True)
class Verified:
    checkpoint: Checkpoint
    disclosed: int
    withheld: int
    extends: Checkpoint | None


def verify_export(lines: Iterable[bytes], key: VerifierKey, since: str | None = None) -> Verified:
    entries = read_lines(lines)
    _check_header(next(entries, None), key)  # 1
    earlier = None
    if since is not None:
        with _about("the earlier checkpoint"):
            earlier = Checkpoint.open(since, key)

    tree = Tree()
    disclosed = committed = 0
    for number, entry in entries:
        if entry.get("type") == "checkpoint":
            break
        body, leaf = _check_record(number, entry, tree.size)  # 2
        tree.append(leaf)
        disclosed += len(entry.get("details", ()))
        committed += len(body.get("commitments", ()))
        if earlier and earlier.size == tree.size and earlier.root != tree.root():  # 5
            raise VerificationError(f"the first {tree.size} records are not those of the earlier checkpoint")
    else:
        raise VerificationError(f"the file ends after {tree.size} records with no checkpoint: it is cut off")

    if trailing := next(entries, None):
        raise VerificationError(f"line {trailing[0]} comes after the checkpoint, so nothing vouches for it")
    with _about("the checkpoint"):  # 3
        checkpoint = Checkpoint.open(str(entry.get("note")), key)
    if checkpoint.size != tree.size:  # 4
        raise VerificationError(f"the checkpoint covers {checkpoint.size} records but the file holds {tree.size}")
    if checkpoint.root != tree.root():
        raise VerificationError("the records do not hash to the signed root: at least one was altered")
    if earlier and earlier.size > tree.size:  # 5
        raise VerificationError(f"the log was rolled back: it had {earlier.size} records and now has {tree.size}")
    return Verified(checkpoint, disclosed, committed - disclosed, earlier)


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        raise VerificationError(f"{subject}: {error}") from None


def _check_header(first: tuple[int, dict[str, Any]] | None, key: VerifierKey) -> None:
    if first is None:
        raise VerificationError("the file is empty")
    header = first[1]
    if header.get("type") != "header":
        raise VerificationError("this is not a Foresign export in the jsonl format: it has no header line")
    if header.get("format") != FORMAT:
        raise VerificationError(f"the format is {header.get('format')!r}; this verifier reads {FORMAT!r}")
    if header.get("origin") != key.name:
        raise VerificationError(f"the export is of the log {header.get('origin')!r}; the key is for {key.name!r}")


def _check_record(number: int, entry: dict[str, Any], index: int) -> tuple[dict[str, Any], bytes]:
    """Return the record's parsed body and its leaf hash."""
    if entry.get("type") != "record" or not entry.keys() <= RECORD_FIELDS:
        raise VerificationError(f"line {number} is neither a record nor a checkpoint")
    if type(entry.get("index")) is not int or entry["index"] != index:
        raise VerificationError(f"record {index} is missing: line {number} holds record {entry.get('index')!r}")
    try:
        leaf = leaf_hash(entry["body"].encode())
        body = json.loads(entry["body"])
        if not isinstance(body, dict):
            raise ValueError("not an object")
        # The listed hash proves nothing by itself; it lets the fault be pinned on one record.
        if "hash" in entry and entry["hash"] != leaf.hex():
            raise VerificationError("it was altered: its body does not match its hash")
        check_details(body, entry.get("details", {}))
    except (AttributeError, KeyError, RecursionError, ValueError):
        raise VerificationError(f"record {index} (line {number}): its body is not the text of an object") from None
    except VerificationError as error:
        raise VerificationError(f"record {index} (line {number}): {error}") from None
    return body, leaf
