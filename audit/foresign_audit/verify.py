"""Verify an export with nothing but a public key.

1. The header names this format and the key's log.
2. Records are numbered from 0 without a gap, and each disclosed detail matches its commitment.
3. Each change of key is signed by the key before it, over the log as it then stood.
4. The file ends with a checkpoint that the last key signed.
5. The records' tree has that checkpoint's size and root.
6. If earlier checkpoints are given, a key of the log's signed each, and the tree passed through it.

It reads the file once, in constant memory, and raises at the first fault.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from foresign_audit.checkpoint import Checkpoint
from foresign_audit.errors import VerificationError, about
from foresign_audit.export import FORMAT, read_lines
from foresign_audit.note import VerifierKey, split_note
from foresign_audit.record import check_details
from foresign_audit.succession import Keys
from foresign_audit.tree import Tree, leaf_hash

RECORD_FIELDS = frozenset({"type", "index", "body", "hash", "details"})


@dataclass(frozen=True)
class Verified:
    checkpoint: Checkpoint
    key: VerifierKey
    """The key that signs the log now."""
    disclosed: int
    withheld: int
    extends: Checkpoint | None
    only: int | None = None
    """For a receipt, its record."""

    def __str__(self) -> str:
        size = f"{self.checkpoint.size:,} record{'s' * (self.checkpoint.size != 1)}"
        what = size if self.only is None else f"record {self.only}, among the {size}"
        return "\n".join(
            [
                f"Verified: {what} of {self.checkpoint.origin}.",
                f"Details: {self.disclosed:,} disclosed and checked, {self.withheld:,} withheld or erased.",
                f"The log extends the earlier checkpoint of size {self.extends.size:,}."
                if self.extends
                else "A rollback to an earlier state cannot be ruled out: give --since a checkpoint kept elsewhere.",
            ]
        )


def verify_export(lines: Iterable[bytes], key: VerifierKey, since: Sequence[str] = ()) -> Verified:
    entries = read_lines(lines)
    _check_header(next(entries, None), key)  # 1
    with about("the earlier checkpoint"):
        roots: dict[int, bytes | None] = {Checkpoint.parse(split_note(note)[0]).size: None for note in since}

    tree, keys = Tree(), Keys(key)
    disclosed = committed = 0
    for number, entry in entries:
        if entry.get("type") == "checkpoint":
            break
        body, leaf = check_record(number, entry, tree.size)  # 2
        if body.get("type") == "key" and "succession" in body:  # 3
            with about(f"record {tree.size}, a change of key"):
                if keys.follow(str(body["succession"])).at != Checkpoint(key.name, tree.size, tree.root()):
                    raise VerificationError("the records before it are not those that the old key signed")
        tree.append(leaf)
        disclosed += len(entry.get("details", ()))
        committed += len(body.get("commitments", ()))
        if tree.size in roots:
            roots[tree.size] = tree.root()
    else:
        raise VerificationError(f"the file ends after {tree.size} records with no checkpoint: it is cut off")
    if trailing := next(entries, None):
        raise VerificationError(f"line {trailing[0]} comes after the checkpoint, so nothing vouches for it")

    with about("the checkpoint"):  # 4
        if entry.keys() != {"type", "note"}:
            raise VerificationError("its line has fields other than type and note")
        checkpoint = Checkpoint.open(str(entry.get("note")), keys.current)
    if checkpoint.size != tree.size:  # 5
        raise VerificationError(f"the checkpoint covers {checkpoint.size} records but the file holds {tree.size}")
    if checkpoint.root != tree.root():
        raise VerificationError("the records do not hash to the signed root: at least one was altered")

    with about("the earlier checkpoint"):  # 6
        if (longest := max(roots, default=0)) > tree.size:
            raise VerificationError(
                f"it has {longest} records and the export only {tree.size}: the log was rolled back,"
                " unless the export was simply made first"
            )
        earlier = sorted(map(keys.open_earlier, since), key=lambda it: it.size)
    for kept in earlier:
        if kept.root != roots[kept.size]:
            raise VerificationError(f"the first {kept.size} records are not those of the earlier checkpoint")
    return Verified(checkpoint, keys.current, disclosed, committed - disclosed, earlier[-1] if earlier else None)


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


def check_record(number: int, entry: dict[str, Any], index: int) -> tuple[dict[str, Any], bytes]:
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
