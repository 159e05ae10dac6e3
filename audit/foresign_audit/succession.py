"""Changing the log's key. The old key signs a note that names the new one, and the log as it then stood."""

import re
from dataclasses import dataclass

from foresign_audit.checkpoint import Checkpoint
from foresign_audit.errors import VerificationError
from foresign_audit.note import SignerKey, VerifierKey, split_note, to_base64

# An origin has no spaces, so this can never be taken for a checkpoint.
SUCCESSION_TEXT = re.compile(r"foresign key succession 1\n(\S+)\n(\S+)\n(.*)", re.DOTALL)


@dataclass(frozen=True)
class Succession:
    old: VerifierKey
    new: VerifierKey
    at: Checkpoint

    def sign(self, old: SignerKey) -> str:
        return old.sign(
            f"foresign key succession 1\n{self.old}\n{self.new}\n{self.at.size}\n{to_base64(self.at.root)}\n"
        )

    @classmethod
    def open(cls, note: str) -> "Succession":
        """Shows that `old` signed it. Whether `old` is to be trusted is the caller's question."""
        if not (match := SUCCESSION_TEXT.fullmatch(split_note(note)[0])):
            raise VerificationError("it is not a succession of keys")
        old, new = VerifierKey.parse(match[1]), VerifierKey.parse(match[2])
        old.open(note)
        return cls(old, new, Checkpoint.parse(f"{old.name}\n{match[3]}"))


class Keys:
    """The pinned key, followed through the log's successions."""

    def __init__(self, pinned: VerifierKey) -> None:
        self.current = pinned
        self._known = [pinned]

    def follow(self, note: str) -> Succession:
        succession = Succession.open(note)
        self._known += [succession.old, succession.new]
        if succession.old == self.current:  # else it came before the pinned key
            self.current = succession.new
        return succession

    def open_earlier(self, note: str) -> Checkpoint:
        """Any key of the log's will do here: an earlier checkpoint can only add to what the log must match."""
        ids = {signature[:4] for _, signature in split_note(note)[1]}
        return Checkpoint.open(note, next((key for key in self._known if key.id in ids), self.current))
