"""Tampering fails verification, and the message says why."""

import asyncio
import io
import json
import shutil
import subprocess
import sys
from codecs import BOM_UTF8
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from foresign_audit.errors import VerificationError
from foresign_audit.note import SignerKey, VerifierKey
from foresign_audit.verify import verify_export
from tests.rig import Project, cli


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    """Lines: header, key, policy, a denial, an allowed call, its outcome, the export, checkpoint."""
    project = Project(tmp_path_factory.mktemp("signed"))
    project.use_pack()

    async def make_calls():
        async with project.running() as foresign:
            await foresign.call("workspace.read_file", {"path": ".env"})
            await foresign.call("workspace.list_files", {"path": "."})

    asyncio.run(make_calls())
    assert project.verify().code == 0
    return (project.root / "export.jsonl").read_text().splitlines(), project.cli("audit", "key").out


@pytest.fixture
def verify(signed, tmp_path):
    def run(content, key=signed[1]):
        data = content if isinstance(content, bytes) else "".join(line + "\n" for line in content).encode()
        (tmp_path / "log").write_bytes(data)
        return cli("audit", "verify", tmp_path / "log", "--key", key)

    return run


def edited(lines, number, edit):
    entry = json.loads(lines[number])
    edit(entry)
    return [*lines[:number], json.dumps(entry), *lines[number + 1 :]]


def flip(entry):
    entry["body"] = entry["body"].replace('"deny"', '"allow"')


def flip_and_hide(entry):
    flip(entry)
    del entry["hash"]


def move_into_salt(entry):
    detail = entry["details"]["arguments"]
    detail.update(salt=detail["salt"] + detail["value"][0].encode().hex(), value=detail["value"][1:])


TAMPERING = {
    "record 2 (line 4): it was altered": lambda lines: edited(lines, 3, flip),
    "do not hash to the signed root": lambda lines: edited(lines, 3, flip_and_hide),
    "covers 6 records but the file holds 5": lambda lines: lines[:-2] + lines[-1:],
    "record 2 is missing": lambda lines: lines[:3] + lines[4:],
    "with no checkpoint": lambda lines: lines[:-1],
    "the file is empty": lambda _: [],
    "covers 6 records but the file holds 0": lambda lines: [lines[0], lines[-1]],
    "comes after the checkpoint": lambda lines: [*lines, lines[3]],
    "no header line": lambda lines: lines[1:],
    "signature does not match": lambda lines: [*lines[:-2], lines[-1].replace("\\n6\\n", "\\n5\\n")],
    "record 2 (line 4): its detail 'arguments'": lambda lines: [
        line.replace(".env", ".txt") if '"index":2' in line else line for line in lines
    ],
    "its detail 'arguments' is not": lambda lines: edited(lines, 3, move_into_salt),
    "its detail 'extra'": lambda lines: edited(
        lines, 3, lambda it: it["details"].update(extra=it["details"]["reason"])
    ),
    "distinct keys": lambda lines: [*lines[:3], '{"body":"{}",' + lines[3][1:], *lines[4:]],
    "cut off in the middle of line 8": lambda lines: "\n".join(lines).encode()[:-20],
    "UTF-16": lambda lines: "\n".join(lines).encode("utf-16"),
    "not a Foresign export": lambda _: b"time,principal\n",
}


@pytest.mark.parametrize("why", TAMPERING)
def test_tampering_is_caught(signed, verify, why):
    done = verify(TAMPERING[why](signed[0]))
    assert (done.code, done.out) == (1, "")
    assert why in done.err


def test_another_key_under_the_same_name_verifies_nothing(signed, verify):
    impostor = SignerKey.generate(signed[1].partition("+")[0])
    assert "not signed by the key" in verify(signed[0], str(impostor.verifier)).err
    assert verify(signed[0], "nonsense").code == 2


def test_spacing_line_ends_and_key_order_do_not_matter(signed, verify):
    entries = [{name: value for name, value in json.loads(line).items() if value != {}} for line in signed[0]]
    respelt = "\r\n\r\n".join(json.dumps(entry, ensure_ascii=False, sort_keys=True) for entry in entries)
    done = verify(BOM_UTF8 + respelt.encode())
    assert "Verified: 6 records" in done.out
    assert "rollback" in done.out


async def test_an_earlier_checkpoint_exposes_a_rollback_and_a_fork(project):
    async def make_calls(count):
        async with project.running() as foresign:
            for _ in range(count):
                await foresign.call("workspace.list_files")

    state, kept = project.folder / ".foresign", project.root / "checkpoint"
    await make_calls(1)
    shutil.copytree(state, project.root / "backup")
    await make_calls(1)
    kept.write_text(project.cli("audit", "checkpoint").out)
    await make_calls(1)
    assert "extends the earlier checkpoint of size 6" in project.verify("--since", kept).out
    shutil.rmtree(state)
    shutil.copytree(project.root / "backup", state)
    assert "rolled back" in project.verify("--since", kept).err
    await make_calls(3)
    assert "not those of the earlier checkpoint" in project.verify("--since", kept).err


def meaning_of(data):
    """What a reader of an export is told, apart from the header's unsigned description."""
    header, *entries = (json.loads(line) for line in data.decode("utf-8-sig").split("\n") if line.strip())
    return [header[name] for name in ("type", "format", "origin")], [{**entry, "hash": None} for entry in entries]


@settings(max_examples=1500)
@given(st.data())
def test_no_change_to_any_part_of_an_export_goes_unnoticed(signed, data):
    lines = [line.encode() + b"\n" for line in signed[0]]
    original, number = b"".join(lines), data.draw(st.integers(0, len(lines) - 1))
    start = data.draw(st.integers(0, len(lines[number])))
    end, filling = (
        start + data.draw(st.integers(0, 2)),
        data.draw(st.binary(max_size=2) | st.sampled_from([b"0", b"a", b'"'])),
    )
    lines[number] = lines[number][:start] + filling + lines[number][end:]
    with suppress(VerificationError):
        verify_export(io.BytesIO(altered := b"".join(lines)), VerifierKey.parse(signed[1]))
        # All that may pass is a change of spacing, or one to the header's description.
        assert meaning_of(altered) == meaning_of(original)


@given(st.data())
def test_no_rearrangement_of_lines_verifies(signed, data):
    lines = [line.encode() for line in signed[0]]
    chosen = data.draw(st.permutations(lines) | st.lists(st.sampled_from(lines), max_size=10))
    assume(chosen != lines)
    with pytest.raises(VerificationError):
        verify_export(chosen, VerifierKey.parse(signed[1]))


def test_the_single_file_verifier_runs_without_foresign(signed, tmp_path):
    assert cli("audit", "verifier", "-o", tmp_path / "verify.py").code == 0
    assert "import foresign" not in (text := (tmp_path / "verify.py").read_text())
    assert "from foresign" not in text
    for lines, code in (signed[0], 0), (edited(signed[0], 3, flip), 1):
        (tmp_path / "log").write_text("\n".join(lines))
        done = subprocess.run(
            [sys.executable, "verify.py", "log", "--key", signed[1]], cwd=tmp_path, capture_output=True
        )
        assert (done.returncode, b"Traceback" in done.stderr) == (code, False)


def test_a_missing_key_file_is_named_as_that():
    done = cli("audit", "verify", "log", "--key", "no-such-key.txt")
    assert (done.code, "--key: there is no such file" in done.err) == (2, True)
