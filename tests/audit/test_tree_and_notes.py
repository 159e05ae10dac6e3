from hashlib import sha256

import pytest

from foresign_audit.checkpoint import Checkpoint
from foresign_audit.errors import VerificationError
from foresign_audit.note import SignerKey, VerifierKey
from foresign_audit.tree import Tree, leaf_hash


def root_by_definition(leaves):
    """The recursive definition in RFC 6962, section 2.1."""
    if len(leaves) <= 1:
        return sha256(b"\x00" + leaves[0] if leaves else b"").digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\x01" + root_by_definition(leaves[:split]) + root_by_definition(leaves[split:])).digest()


def test_the_incremental_tree_is_the_rfcs_tree():
    tree, leaves = Tree(), [bytes([number]) for number in range(70)]
    for size, leaf in enumerate(leaves):
        assert tree.root() == root_by_definition(leaves[:size])
        tree.append(leaf_hash(leaf))


def test_keys_survive_being_written_down():
    key = SignerKey.generate("example.org/log")
    assert SignerKey.parse(key.serialise()).verifier == VerifierKey.parse(f" {key.verifier}\n") == key.verifier


def test_every_character_of_a_checkpoint_matters():
    key = SignerKey.generate("log")
    note = Checkpoint("log", 12, bytes(32)).sign(key)
    assert Checkpoint.open(note, key.verifier).size == 12
    for at in range(len(note)):
        for altered in (note[:at] + chr(ord(note[at]) ^ 1) + note[at + 1 :], note[:at] + note[at + 1 :]):
            with pytest.raises(VerificationError):
                Checkpoint.open(altered, key.verifier)


def test_a_witnesss_cosignature_does_no_harm():
    key, checkpoint = SignerKey.generate("log"), Checkpoint("log", 1, bytes(32))
    cosignature = checkpoint.sign(SignerKey.generate("witness")).rpartition("\n\n")[2]
    assert Checkpoint.open(checkpoint.sign(key) + cosignature, key.verifier) == checkpoint
