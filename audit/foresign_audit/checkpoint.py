"""C2SP checkpoints: a signed note whose text is the log's origin, size and root hash."""

import re
from dataclasses import dataclass

from foresign_audit.errors import VerificationError
from foresign_audit.note import SignerKey, VerifierKey, from_base64, to_base64

CHECKPOINT_TEXT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=)\n(?:[^\n]+\n)*")


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    def sign(self, key: SignerKey, *extensions: str) -> str:
        return key.sign("".join(f"{line}\n" for line in (self.origin, self.size, to_base64(self.root), *extensions)))

    @classmethod
    def open(cls, note: str, key: VerifierKey) -> "Checkpoint":
        checkpoint = cls.parse(key.open(note))
        if checkpoint.origin != key.name:
            raise VerificationError(f"it is for the log {checkpoint.origin!r}, not {key.name!r}")
        return checkpoint

    @classmethod
    def parse(cls, text: str) -> "Checkpoint":
        """Read a checkpoint's text. Nothing is verified."""
        if not (match := CHECKPOINT_TEXT.fullmatch(text)):
            raise VerificationError("its text is not an origin, a size and a root hash")
        return cls(match[1], int(match[2]), from_base64(match[3]))
