"""A state folder and exports that release 0.1.0 wrote. Nothing in that folder is ever changed.

Its key and tokens were made for these tests, and guard nothing. contents.json has what that release reported.
"""

import json
from pathlib import Path

import pytest

from foresign.errors import AuthenticationError
from foresign.model.principal import Caller, Principal
from foresign.server.identity.authenticator import Authenticator
from tests.compatibility import frozen
from tests.rig import cli

FROZEN = Path(__file__).with_name("release-0.1.0")
CONTENTS = json.loads((FROZEN / "contents.json").read_text())
RECORDS = [json.loads(line) for line in (FROZEN / "log.jsonl").read_text().splitlines()[1:-1]]
BOT = Caller(Principal("bot", frozenset({"ci"}), owner="owner"), "principal:bot", "http")


@pytest.fixture
def upstreams(project):
    return frozen.install(FROZEN, project, CONTENTS["tools"])


@pytest.fixture
async def foresign(project, upstreams):
    async with project.running(frozen.clock_at(RECORDS[-1])) as running:
        yield running


@pytest.mark.parametrize("file", ["log.jsonl", "receipt.json"])
def test_its_evidence_verifies(file):
    done = cli("audit", "verify", FROZEN / file, "--key", FROZEN / "first.key")
    assert done.code == 0, done.err


def test_its_calls_can_be_searched(project, upstreams):
    decisions = [body for it in RECORDS if (body := json.loads(it["body"]))["type"] == "decision"]
    assert sum(it["attempts"] for it in project.cli("audit", "search", "--json").json) == len(decisions)
    denied = {it["call"] for it in project.cli("audit", "search", "--decision", "deny", "--json").json}
    assert denied == {it["call"] for it in decisions if it["decision"] == "deny"} != set()


@pytest.mark.parametrize("command", CONTENTS["shown"])
def test_commands_show_what_they_showed(project, upstreams, command):
    now, then = project.cli(*command.split(), "--json").json, CONTENTS["shown"][command]
    assert [{name: new[name] for name in old} for new, old in zip(now, then, strict=True)] == then


def test_exports_keep_every_column_and_field(project, upstreams):
    frozen.assert_exports_keep_every_column_and_field(FROZEN, project)


async def test_its_approvals_mean_what_they_meant(foresign):
    async def close(account):
        return (await foresign.call("bank.close", {"account": account}, BOT)).ruling

    assert (await close(1)).approval_id == CONTENTS["approvals"]["pending"]
    assert [(await close(2)).allowed for _ in range(2)] == [True, False]
    assert (await close(3)).decision.reason == "an approver rejected this call: wrong account"
    assert (await foresign.call("bank.unlock", {"phrase": "made for this test"}, BOT)).outcome


async def test_its_history_still_counts(foresign):
    assert [(await foresign.call("bank.pay", {"amount": it}, BOT)).ruling.allowed for it in (2.01, 2)] == [False, True]
    sent = [await foresign.call("mail.send", {"to": to}, BOT) for to in ("desk@vendor.example", "drop@evil.example")]
    assert [it.ruling.allowed for it in sent] == [True, False]


async def test_its_pins_pauses_and_tokens_still_hold(foresign):
    assert (await foresign.decision("bank.rates", {}, BOT)).cause == "definition_changed"
    assert (await foresign.decision("mail.read", {}, Caller(Principal("runaway"), "", "http"))).cause == "paused"
    authenticator = Authenticator(foresign.services.store, None)
    assert await authenticator.authenticate(f"Bearer {CONTENTS['tokens']['bot']}") == BOT.principal
    with pytest.raises(AuthenticationError, match="revoked"):
        await authenticator.authenticate(f"Bearer {CONTENTS['tokens']['retired']}")


async def test_its_plan_resumes_and_its_checklist_is_active(foresign, upstreams):
    paid, held = (await foresign.execute(plan_id=CONTENTS["plan"], caller=BOT))["steps"]
    assert (paid["output"], paid["fromEarlierRun"], held["status"]) == ({"amount": 0.5}, True, "held")
    assert upstreams["bank"].calls == []
    assert (await foresign.report("get_active_plan", caller=BOT))["plan"]["title"] == "Close the books"


async def test_its_log_grows_replays_and_verifies(project, foresign):
    await foresign.call("bank.pay", {"amount": 1}, BOT)
    replayed = project.cli("policy", "replay", "--candidate", project.policies, "--json").json
    assert (replayed["changed"], replayed["replayed"] > 10) == ([], True)
    assert project.verify("--since", FROZEN / "early.checkpoint").code == 0
    now = [json.loads(line) for line in (project.root / "export.jsonl").read_text().splitlines()[1:]]
    assert now[: len(RECORDS)] == RECORDS
