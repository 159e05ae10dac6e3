"""A state folder and exports that commit 2773b9e wrote. Nothing in that folder is ever changed.

Its key and tokens were made for these tests, and guard nothing. contents.json has what that release reported.
"""

import json
from pathlib import Path

import pytest

from foresign.approvals.requests import get
from foresign.errors import AuthenticationError
from foresign.model.principal import Caller, Principal
from foresign.server.identity.authenticator import Authenticator
from foresign.store import permits
from foresign.tools.sign_ins import sign_in_of
from tests.compatibility import frozen
from tests.rig import cli

FROZEN = Path(__file__).with_name("release-2773b9e")
CONTENTS = json.loads((FROZEN / "contents.json").read_text())
RECORDS = [json.loads(line) for line in (FROZEN / "log.jsonl").read_text().splitlines()[1:-1]]
BOT = Caller(Principal("bot", frozenset({"ci"}), owner="owner"), "principal:bot", "http")


@pytest.fixture
def upstreams(project):
    project.configure(external={"shop": {"tools": ["order"]}})
    return frozen.install(FROZEN, project, CONTENTS["tools"])


@pytest.fixture
async def foresign(project, upstreams):
    async with project.running(frozen.clock_at(RECORDS[-1])) as running:
        yield running


@pytest.mark.parametrize("file", ["log.jsonl", "receipt.json"])
def test_its_evidence_verifies_with_every_kind_of_erasure(file):
    done = cli("audit", "verify", FROZEN / file, "--key", FROZEN / "first.key")
    assert done.code == 0, done.err


def test_its_calls_can_be_searched_but_not_by_erased_text(project, upstreams):
    def found(text):
        return len(project.cli("audit", "search", "--text", text, "--json").json)

    assert (found("kept"), found("erased by")) == (3, 0)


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


async def test_its_vote_still_waits_for_a_second(foresign):
    held, store = CONTENTS["approvals"]["one vote of two"], foresign.services.store
    assert (await foresign.call("bank.wire", {"account": 1}, BOT)).ruling.approval_id == held
    request = await store.read(lambda connection: get(connection, store.log.clock(), held))
    assert [vote.voter for vote in request.votes] == ["ann"]


async def test_its_grant_covers_what_it_covered(foresign):
    sent = [await foresign.call("bank.refund", {"to": to}, BOT) for to in ("bob@example.com", "eve@example.com")]
    assert [result.ruling.allowed for result in sent] == [True, False]


async def test_its_permit_can_be_reported_on(foresign):
    permit = await foresign.services.store.write(
        lambda transaction: permits.take(transaction, CONTENTS["permit"], "bot")
    )
    assert permit.capability == "shop.order"


async def test_its_history_still_counts(foresign):
    paid = [await foresign.call("bank.pay", {"amount": amount}, BOT) for amount in (2.01, 2)]
    assert [result.ruling.allowed for result in paid] == [False, True]
    sent = [await foresign.call("mail.send", {"to": to}, BOT) for to in ("desk@vendor.example", "drop@evil.example")]
    assert [result.ruling.allowed for result in sent] == [True, False]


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


async def test_its_sign_in_is_kept_and_encrypted_and_outlives_a_change_of_key(project, upstreams):
    then = CONTENTS["sign_in"]
    project.configure(upstreams={then["upstream"]: {"url": then["url"]}})

    def in_clear():
        stored = b"".join(file.read_bytes() for file in project.config.sign_ins_folder.iterdir())
        return [then[name].encode() in stored for name in ("access_token", "refresh_token")]

    assert in_clear() == [True, True]
    for _ in range(2):
        tokens = await (await sign_in_of(then["upstream"], project.config)).get_tokens()
        assert (tokens.access_token, tokens.refresh_token) == (then["access_token"], then["refresh_token"])
        assert in_clear() == [False, False]
        assert project.cli("audit", "rotate-key").code == 0


async def test_its_log_grows_and_verifies(project, foresign):
    await foresign.call("bank.pay", {"amount": 1}, BOT)
    assert project.verify("--since", FROZEN / "early.checkpoint").code == 0
    now = [json.loads(line) for line in (project.root / "export.jsonl").read_text().splitlines()[1:]]
    assert now[: len(RECORDS)] == RECORDS
