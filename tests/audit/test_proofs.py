"""Proofs, receipts, changes of key, and published checkpoints."""

import json
import shutil

import pytest

from foresign.store.keys import KeyFile, next_to
from foresign_audit.checkpoint import Checkpoint
from foresign_audit.errors import VerificationError
from foresign_audit.note import split_note
from foresign_audit.proof import check_consistency, check_inclusion, consistency_spans, inclusion_spans, prove
from foresign_audit.tree import Tree, leaf_hash
from tests.rig import cli, http_server, until
from tests.server.test_held_calls import SECRET

LEAVES = [leaf_hash(bytes([number])) for number in range(18)]


def root_of(size):
    tree = Tree()
    for leaf in LEAVES[:size]:
        tree.append(leaf)
    return tree.root()


def corruptions(proof):
    yield from ([*proof[:at], bytes(32), *proof[at + 1 :]] for at in range(len(proof)))
    yield from ([*proof, bytes(32)], *([proof[:-1]] if proof else []))


@pytest.mark.parametrize("size", range(1, len(LEAVES)))
def test_every_proof_holds_and_no_corruption_of_one_does(size):
    for at in range(size):
        for check, spans, claim in (
            (check_inclusion, inclusion_spans(at, size), (at, LEAVES[at])),
            (check_consistency, consistency_spans(at + 1, size), (at + 1, root_of(at + 1))),
        ):
            check(proof := prove(spans, LEAVES[:size]), *claim, size, root_of(size))
            for wrong, stated in [*((it, claim) for it in corruptions(proof)), (proof, (claim[0], bytes(32)))]:
                with pytest.raises(VerificationError):
                    check(wrong, *stated, size, root_of(size))


@pytest.mark.each_database
async def test_any_key_of_the_logs_verifies_all_of_it_and_a_running_server_follows(project):
    keys, kept, receipt = [project.cli("audit", "key").out], project.root / "kept", project.root / "receipt.json"
    kept.write_text(project.cli("audit", "checkpoint").out)
    async with project.running() as foresign:
        for _ in range(2):
            record = (await foresign.call("workspace.list_files", {"path": "."})).ruling.record
            keys.append(project.cli("audit", "rotate-key").out)
        assert (await foresign.call("workspace.list_files")).outcome
    assert (len(set(keys)), project.verify().code) == (3, 0)
    assert project.cli("audit", "prove", record, "--since", kept, "-o", receipt).code == 0
    for key in keys:
        for file in project.root / "export.jsonl", receipt:
            assert (done := cli("audit", "verify", file, "--key", key, "--since", kept)).code == 0, done.err
    for old, new in (
        ("allow", "deny"),
        (f'"index": {record}', '"index": 1'),
        ('\\".\\"', '\\"/\\"'),
        ("successions", "x"),
    ):
        (altered := project.root / "altered.json").write_text(receipt.read_text().replace(old, new))
        assert cli("audit", "verify", altered, "--key", keys[0]).code == 1


def test_a_retired_key_cannot_sign_for_what_came_after_it(project):
    pinned, old = project.cli("audit", "key").out, KeyFile.load(project.config.key_file).signer
    project.cli("audit", "rotate-key")
    project.verify()
    *lines, last = (export := project.root / "export.jsonl").read_text().splitlines()
    note = Checkpoint.parse(split_note(json.loads(last)["note"])[0]).sign(old)
    export.write_text("\n".join([*lines, json.dumps({"type": "checkpoint", "note": note})]))
    assert "not signed by the key" in cli("audit", "verify", export, "--key", pinned).err


def test_a_crash_before_the_new_key_takes_its_name_loses_nothing(project):
    project.cli("audit", "key")
    file = project.config.key_file
    shutil.copy(file, project.root / "old")
    new = project.cli("audit", "rotate-key").out
    file.rename(next_to(file))
    shutil.copy(project.root / "old", file)
    assert project.cli("audit", "key").out == new
    assert project.cli("audit", "rotate-key").out not in ("", new)
    assert project.verify().code == 0


@pytest.mark.slow
async def test_published_checkpoints_cover_the_last_call_and_expose_a_restore(project):
    folder, posted = project.root / "checkpoints", []
    project.cli("audit", "key")
    shutil.copytree(project.config.state_dir, project.root / "backup")
    with http_server(lambda request: posted.append(json.loads(request.body)["data"]["note"]) or (200, {})) as url:
        hook = {"url": url, "secret": SECRET, "events": ["checkpoint"]}
        project.configure(audit={"checkpoint_dir": folder}, webhooks={"witness": hook})
        async with project.running() as foresign:
            await until(lambda: posted)
            await foresign.call("workspace.list_files")
    assert max(folder.iterdir()).read_text() == project.cli("audit", "checkpoint").out == posted[-1]
    assert "extends the earlier checkpoint" in project.verify("--since", folder).out
    shutil.rmtree(project.config.state_dir)
    shutil.copytree(project.root / "backup", project.config.state_dir)
    assert "rolled back" in project.verify("--since", folder).err
