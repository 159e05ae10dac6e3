"""Changing the signing key. The new key is on disk before the log names it, so a crash at any point loses nothing."""

import os
from dataclasses import replace
from pathlib import Path

from foresign.errors import StoreError
from foresign.store.keys import KeyFile, next_to
from foresign.store.log import Log, Transaction
from foresign_audit.checkpoint import Checkpoint
from foresign_audit.note import SignerKey
from foresign_audit.succession import Succession


def prepare(log: Log) -> Path:
    """Make the next key, unless one is waiting."""
    waiting = next_to(log.key_file)

    def job(transaction: Transaction) -> None:  # in a transaction, so that two operators cannot make one each
        _put_in_place(log, transaction.keys)
        if not waiting.exists():
            replace(transaction.keys, signer=SignerKey.generate(transaction.keys.signer.verifier.name)).save(waiting)

    log.write(job)
    return waiting


def rotate(log: Log, operator: str) -> None:
    successor = KeyFile.load(waiting := prepare(log))

    def job(transaction: Transaction) -> None:
        old, new, tree = transaction.keys.signer, successor.signer.verifier, transaction.tree
        if (new.name, successor.pepper) != (old.verifier.name, transaction.keys.pepper) or new == old.verifier:
            raise StoreError(f"{waiting}: not a next key for this log", advice="remove it, and try again")
        note = Succession(old.verifier, new, Checkpoint(new.name, tree.size, tree.root())).sign(old)
        transaction.append("key", {"key": str(new), "succession": note, "operator": operator})
        transaction.keys = successor

    log.write(job)
    log.write(lambda transaction: _put_in_place(log, transaction.keys))


def _put_in_place(log: Log, in_use: KeyFile) -> None:
    waiting = next_to(log.key_file)
    if waiting.exists() and KeyFile.load(waiting).signer.verifier == in_use.signer.verifier:
        os.replace(waiting, os.path.realpath(log.key_file))
