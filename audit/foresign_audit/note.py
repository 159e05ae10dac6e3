"""C2SP signed notes with Ed25519 keys: a text, an empty line, then one line per signature."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from foresign_audit.errors import VerificationError

ED25519 = b"\x01"
SIGNATURE_MARK = "\N{EM DASH} "
PRIVATE_MARK = "PRIVATE+KEY+"
MAX_SIGNATURES = 100


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Decode canonical base64 only, so that no two texts stand for the same bytes."""
    data = b64decode(text, validate=True)
    if to_base64(data) != text:
        raise ValueError("not canonical base64")
    return data


def _split_key(text: str) -> tuple[str, str, bytes]:
    name, key_id, encoded = text.split("+", 2)
    material = from_base64(encoded)
    if name.split() != [name] or material[:1] != ED25519 or len(material) != 33:
        raise ValueError("not an Ed25519 note key")
    return name, key_id, material[1:]


@dataclass(frozen=True)
class VerifierKey:
    """A public key, written `name+id+base64`."""

    name: str
    public: bytes

    @classmethod
    def parse(cls, text: str) -> "VerifierKey":
        try:
            name, key_id, public = _split_key(text.strip())
        except ValueError:
            raise VerificationError("the key is not a verifier key of the form NAME+ID+BASE64") from None
        key = cls(name, public)
        if key.id.hex() != key_id:
            raise VerificationError("the key's id does not match the rest of it: it was copied wrongly")
        return key

    @cached_property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(ED25519 + self.public)}"

    def open(self, note: str) -> str:
        """Return the text of a note that this key signed. Signatures by other keys are passed over."""
        text, signatures = split_note(note)
        ours = [signature[4:] for name, signature in signatures if name == self.name and signature[:4] == self.id]
        if not ours:
            raise VerificationError(f"it is not signed by the key {self.name}+{self.id.hex()}")
        try:
            for signature in ours:
                Ed25519PublicKey.from_public_bytes(self.public).verify(signature, text.encode())
        except (InvalidSignature, UnicodeEncodeError):
            raise VerificationError("its signature does not match its text") from None
        return text


class SignerKey:
    """A private key, written `PRIVATE+KEY+name+id+base64`."""

    def __init__(self, name: str, private: Ed25519PrivateKey) -> None:
        self._private = private
        self.verifier = VerifierKey(name, private.public_key().public_bytes_raw())

    @classmethod
    def generate(cls, name: str) -> "SignerKey":
        return cls(name, Ed25519PrivateKey.generate())

    @classmethod
    def parse(cls, text: str) -> "SignerKey":
        name, key_id, seed = _split_key(text.strip().removeprefix(PRIVATE_MARK))
        key = cls(name, Ed25519PrivateKey.from_private_bytes(seed))
        if key.verifier.id.hex() != key_id:
            raise ValueError("the key's id does not match the rest of it")
        return key

    def serialise(self) -> str:
        material = to_base64(ED25519 + self._private.private_bytes_raw())
        return f"{PRIVATE_MARK}{self.verifier.name}+{self.verifier.id.hex()}+{material}\n"

    def sign(self, text: str) -> str:
        signature = self.verifier.id + self._private.sign(text.encode())
        return f"{text}\n{SIGNATURE_MARK}{self.verifier.name} {to_base64(signature)}\n"


def split_note(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    """Split a note into its text and its (key name, signature) pairs. Nothing is verified."""
    text, separator, block = note.rpartition("\n\n")
    *lines, rest = block.split("\n")
    if not separator or rest or not 0 < len(lines) <= MAX_SIGNATURES:
        raise VerificationError("it is not a signed note")
    signatures = []
    for line in lines:
        try:
            mark, name, encoded = line.split(" ")
            if mark + " " != SIGNATURE_MARK:
                raise ValueError(mark)
            signatures.append((name, from_base64(encoded)))
        except ValueError:
            raise VerificationError("it has a malformed signature line") from None
    return text + "\n", signatures
