"""The log tells on itself: details that are gone fail every check, unless something signed explains them."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from foresign.store.log import open_log
from foresign_audit.gaps import Gaps
from tests.rig import cli
from tests.store.test_log import run_sql

DENIED = 2
REMOVALS = {
    "all": "NULL",
    "emptied": "'{}'",
    "one": "json_remove(details, '$.arguments')",
}
OLD_ERASURES = sorted(Path(__file__).parents[1].glob("compatibility/erasures/*.jsonl"))


@pytest.fixture
async def used(project):
    async with project.running() as foresign:
        assert (await foresign.call("no.such", {"text": "first call"})).ruling.record == DENIED
        await foresign.call("workspace.list_files", {"path": "."})
    return project


def exported(project, *options):
    file = project.root / "log.jsonl"
    assert project.cli("audit", "export", "-o", file, *options).code == 0
    return file


def verified(project, file, *options):
    return cli("audit", "verify", file, "--key", project.cli("audit", "key").out, *options)


def remove(project, how="all", record=DENIED):
    run_sql(project, f"UPDATE record SET details = {REMOVALS[how]} WHERE position = {record}")


def stripped(file, record, into):
    lines = file.read_text().splitlines()
    lines[record + 1] = json.dumps({**json.loads(lines[record + 1]), "details": {}})
    into.write_text("\n".join(lines))
    return into


@pytest.mark.parametrize("how", REMOVALS)
async def test_removed_details_fail_every_check(used, how):
    remove(used, how)
    done = used.verify()
    assert (done.code, "details of record 2 are missing" in done.err) == (1, True)
    for options in ["--text", "first call"], ["--since", "1h"], ["--principal", "nobody"], ["--no-details"]:
        assert verified(used, exported(used, *options)).code == 1
    doctor = used.cli("doctor")
    assert (doctor.code, "details of record 2 are missing" in doctor.out) == (1, True)
    assert "The log does not verify" in exported(used, "--format", "html").read_text()
    found = used.cli("audit", "search", "--decision", "deny", "--json")
    assert (found.json[0]["erased"], found.json[0]["damaged"], "does not verify" in found.err) == (False, True, True)


async def test_a_packs_text_cannot_vanish_either(used):
    remove(used, record=1)
    assert "details of record 1 are missing" in used.verify().err


@pytest.mark.parametrize("options", [(), ("--decision", "deny")])
async def test_details_cannot_be_stripped_from_a_file(used, options):
    exported(used, "--no-details")  # whose record excuses no other file
    file = exported(used, *options)
    assert (verified(used, file).code, verified(used, stripped(file, DENIED, file)).code) == (0, 1)


async def test_a_selection_cannot_be_passed_off_under_the_logs_plain_checkpoint(used):
    lines = (file := exported(used, "--decision", "deny")).read_text().splitlines()
    lines[-1] = json.dumps({"type": "checkpoint", "note": used.cli("audit", "checkpoint").out})
    file.write_text("\n".join(lines))
    assert "details of record 3 and of 1 more are missing" in verified(used, file).err


@pytest.mark.parametrize("how", ["all", "one"])
async def test_a_later_erasure_hides_no_removal_and_naming_the_record_leaves_a_trace(used, how):
    remove(used, how)
    assert used.cli("audit", "erase", "--all").code == 0
    assert "details of record 2 are missing" in used.verify().err
    assert used.cli("audit", "erase", "--record", DENIED).code == 0
    assert used.verify("--json").json["records_without_details"] == {"erased": 2, "lost": 1, "left_out": 0}
    assert "1 record that an operator found missing" in used.verify().out


async def test_verify_says_what_it_did_not_check(used):
    whole = used.verify("--json").json
    assert (whole["whole"], [note.split(" ")[1] for note in whole["not_checked"]]) == (True, ["rollback", "that"])
    used.cli("audit", "erase", "--record", DENIED)
    file = exported(used, "--no-details")
    said, found = verified(used, file).out, verified(used, file, "--json").json
    assert (found["whole"], found["records_without_details"]) == (False, {"erased": 1, "lost": 0, "left_out": 3})
    assert all(text in said for text in ("not whole", "3 records that are not in", "erased", *found["not_checked"]))
    used.cli("audit", "prove", 3, "--no-details", "-o", file)
    assert "A receipt does not say why" in verified(used, file).out


@pytest.mark.slow
async def test_the_verifiers_that_run_alone_fail_too(used):
    remove(used)
    assert cli("audit", "verifier", "-o", used.root / "verify.py").code == 0
    for program in ["-m", "foresign_audit"], [used.root / "verify.py"]:
        command = [sys.executable, *program, exported(used), "--key", used.cli("audit", "key").out, "--json"]
        done = subprocess.run(command, capture_output=True)
        assert (done.returncode, "record 2 are missing" in json.loads(done.stdout)["error"]) == (1, True)


async def test_a_selection_signs_no_forged_checkpoint(used, monkeypatch):
    forged = used.cli("audit", "checkpoint").out.replace("\n5\n", "\n4\n")
    monkeypatch.setattr("foresign.store.records.newest_checkpoint", lambda _: forged)
    assert "checkpoint is refused" in used.cli("audit", "export", "--no-details", "-o", used.root / "never").err


async def test_an_old_selection_is_reported_as_not_whole(used):
    fields = {"format": "jsonl", "selection": {"principal": "x"}, "details": True, "operator": "ann"}
    lines = (file := exported(used)).read_text().splitlines()[:-1]
    with open_log(used.config) as log:
        record = log.write(lambda transaction: transaction.append("export", fields))
    note = used.cli("audit", "checkpoint").out
    lines += [exported(used).read_text().splitlines()[record + 1], json.dumps({"type": "checkpoint", "note": note})]
    file.write_text("\n".join(lines))
    said = verified(used, stripped(file, DENIED, file)).out
    assert ("not whole" in said, "does not sign which" in said) == (True, True)


@pytest.mark.parametrize("file", OLD_ERASURES, ids=lambda file: file.stem)
def test_an_earlier_releases_erasures_cover_what_they_erased_and_nothing_else(file, tmp_path):
    records = [json.loads(line) for line in file.read_text().splitlines()[1:-1]]
    bodies = [json.loads(record["body"]) for record in records]
    erased = sum(body["records"] for body in bodies if body["type"] == "erasure")
    found = cli("audit", "verify", file, "--key", bodies[0]["key"], "--json").json
    assert (found["whole"], found["records_without_details"]["erased"]) == (True, erased)
    for record in (record["index"] for record in records if record["details"]):
        done = cli("audit", "verify", stripped(file, record, tmp_path / "log"), "--key", bodies[0]["key"])
        assert f"details of record {record} are missing" in done.err


def test_both_earlier_releases_have_frozen_erasures():
    assert len(OLD_ERASURES) == 2


def test_memory_does_not_grow_with_the_gaps():
    gaps, body = Gaps(), {"type": "outcome", "time": "2026", "call": "c" * 30, "commitments": {"result": ""}}
    tracemalloc.start()
    for position in range(30_000):
        gaps.see(position, body, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(1 for _ in gaps), peak < 100_000) == (30_000, True)
