"""What a release has written opens whole in every later one. A folder here is never changed: add another beside it.

The key in each folder was made for these tests, and guards nothing.
"""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from tests.gate.test_history import BUDGET
from tests.rig import ManualClock, Project, cli, tool

FROZEN = [folder.parent for folder in sorted(Path(__file__).parent.glob("*/export.jsonl"))]


@pytest.fixture(params=FROZEN, ids=lambda folder: folder.name)
def frozen(request):
    return request.param


def test_there_is_something_frozen():
    assert FROZEN


@pytest.mark.parametrize("file", ["export.jsonl", "receipt.json"])
def test_old_evidence_verifies(frozen, file):
    done = cli("audit", "verify", frozen / file, "--key", frozen / "first.key", "--since", frozen / "early.checkpoint")
    assert done.code == 0, done.err


async def test_an_old_database_carries_on(tmp_path, frozen):
    project = Project(tmp_path)
    shutil.copytree(frozen / "state", project.config.state_dir)
    project.allow_all(
        BUDGET, cedar='@id("hold") @require_approval forbid (principal, action == Action::"bank.close", resource);'
    )
    project.upstream("bank", tool("pay"), tool("close"))
    old = [json.loads(line) for line in (frozen / "export.jsonl").read_text().splitlines()[1:-1]]
    clock = ManualClock()
    clock.now = datetime.fromisoformat(json.loads(old[-1]["body"])["time"])
    async with project.running(clock) as foresign:
        assert (await foresign.call("bank.close", {"account": 2})).ruling.allowed  # approved then, and used only now
        assert (await foresign.report("get_active_plan"))["plan"]["title"] == "Close the books"
    assert [it["name"] for it in project.cli("token", "list", "--json").json] == ["operator"]
    assert project.verify("--since", frozen / "early.checkpoint").code == 0
    now = [json.loads(line) for line in (project.root / "export.jsonl").read_text().splitlines()[1:]]
    assert now[: len(old)] == old
