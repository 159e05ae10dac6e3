"""Tampering fails verification, and the message says why."""

import asyncio
import json
import shutil
from codecs import BOM_UTF8

import pytest

from foresign_audit.note import SignerKey
from tests.rig import Project, cli


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    """Lines: header, key, policy, a denial, an allowed call, its outcome, checkpoint."""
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
    "covers 5 records but the file holds 4": lambda lines: lines[:-2] + lines[-1:],
    "record 2 is missing": lambda lines: lines[:3] + lines[4:],
    "with no checkpoint": lambda lines: lines[:-1],
    "the file is empty": lambda _: [],
    "covers 5 records but the file holds 0": lambda lines: [lines[0], lines[-1]],
    "comes after the checkpoint": lambda lines: [*lines, lines[3]],
    "no header line": lambda lines: lines[1:],
    "signature does not match": lambda lines: [*lines[:-2], lines[-1].replace("\\n5\\n", "\\n4\\n")],
    "record 2 (line 4): its detail 'arguments'": lambda lines: [
        line.replace(".env", ".txt") if '"index":2' in line else line for line in lines
    ],
    "its detail 'arguments' is not": lambda lines: edited(lines, 3, move_into_salt),
    "its detail 'extra'": lambda lines: edited(
        lines, 3, lambda it: it["details"].update(extra=it["details"]["reason"])
    ),
    "distinct keys": lambda lines: [*lines[:3], '{"body":"{}",' + lines[3][1:], *lines[4:]],
    "cut off in the middle of line 7": lambda lines: "\n".join(lines).encode()[:-20],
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


def test_spacing_line_ends_and_withheld_details_do_not_matter(signed, verify):
    entries = [{name: it for name, it in json.loads(line).items() if name != "details"} for line in signed[0]]
    respelt = "\r\n\r\n".join(json.dumps(entry, ensure_ascii=False, sort_keys=True) for entry in entries)
    done = verify(BOM_UTF8 + respelt.encode())
    assert "Verified: 5 records" in done.out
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
    assert "extends the earlier checkpoint of 6 records" in project.verify("--since", kept).out
    shutil.rmtree(state)
    shutil.copytree(project.root / "backup", state)
    assert "rolled back" in project.verify("--since", kept).err
    await make_calls(3)
    assert "not those of the earlier checkpoint" in project.verify("--since", kept).err
