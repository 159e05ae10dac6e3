"""An approval is for one exact call, once."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest

from foresign.approvals.voting import vote
from foresign.errors import CheckFailedError
from foresign.model.call import Confirmation
from foresign.model.principal import Principal
from tests.rig import AGENT, ManualClock, tool

pytestmark = pytest.mark.each_database

PAYMENT = {"amount": 5, "to": "bob"}


def hold(project, *groups, quorum=1):
    cedar = '@id("{0}") @require_approval("{0}") @quorum("{1}") forbid (principal, action, resource);\n'
    rego = 'require_approval contains {{"id": "{0}", "approvers": "{0}", "quorum": {1}}}\n'
    project.allow_all(
        cedar="".join(cedar.format(group, quorum) for group in groups),
        rego="".join(rego.format(group, quorum) for group in groups),
    )
    return project.upstream("bank", tool("pay"))


async def request(foresign, arguments=PAYMENT, **options):
    return (await foresign.call("bank.pay", arguments, **options)).ruling


async def answer(foresign, approval_id, name, *groups, approves=True, is_person=True):
    voter = Principal(name, frozenset(groups), is_person=is_person)
    return await foresign.services.store.write(partial(vote, approval_id=approval_id, voter=voter, approves=approves))


async def test_only_the_approved_call_runs_and_only_once(either):
    bank = hold(either, "approvers")
    async with either.running() as foresign:
        held = await request(foresign)
        assert either.cli("approvals", "approve", held.approval_id).code == 0
        assert not (await request(foresign, {**PAYMENT, "amount": 6})).allowed
        assert not (await request(foresign, caller=replace(AGENT, principal=Principal("other")))).allowed
        reordered = dict(reversed(PAYMENT.items()))
        rulings = await asyncio.gather(*(request(foresign, reordered) for _ in range(5)))
    assert sum(ruling.allowed for ruling in rulings) == 1
    assert bank.calls == [PAYMENT]
    [ran] = [record for record in either.records("decision") if record["dispatched"]]
    [voted] = either.records("vote")
    assert (ran["decision"], ran["approval"]) == ("require_approval", held.approval_id)
    assert ran["approvers"] == [voted["voter"]]
    assert voted["voter"].startswith("os:")


async def test_an_approval_survives_a_restart_but_not_its_expiry(project):
    hold(project, "approvers")
    clock = ManualClock()
    async with project.running(clock) as foresign:
        for amount in (1, 2):
            await answer(foresign, (await request(foresign, {"amount": amount})).approval_id, "ann", "approvers")
    async with project.running(clock) as foresign:
        assert (await request(foresign, {"amount": 1})).allowed
        clock.advance(hours=1)
        assert not (await request(foresign, {"amount": 2})).allowed


async def test_a_deny_still_wins_after_an_approval(project):
    bank = hold(project, "approvers")
    async with project.running() as foresign:
        await answer(foresign, (await request(foresign)).approval_id, "ann", "approvers")
    project.allow_all(cedar='@id("frozen") forbid (principal, action, resource);')
    async with project.running() as foresign:
        assert (await request(foresign)).decision.rules == ("frozen",)
    assert bank.calls == []


async def test_votes_count_against_the_rules_that_match_now(project):
    hold(project, "approvers")
    async with project.running() as foresign:
        held = await request(foresign)
        await answer(foresign, held.approval_id, "ann", "approvers")
    hold(project, "finance")
    async with project.running() as foresign:
        assert (await request(foresign)).approval_id == held.approval_id
        await answer(foresign, held.approval_id, "fay", "finance")
        assert (await request(foresign)).allowed


async def test_a_rejections_reason_reaches_the_agent(project):
    hold(project, "approvers")
    async with project.running() as foresign:
        project.cli("approvals", "reject", (await request(foresign)).approval_id, "--reason", "wrong account")
        decision = (await request(foresign)).decision
    assert (decision.effect, decision.reason) == ("deny", "an approver rejected this call: wrong account")


async def test_confirmed_satisfies_a_caller_rule_and_no_other(either):
    bank = hold(either, "caller", "finance")
    async with either.running() as foresign:
        held = await request(foresign, confirmation=Confirmation.FLAG)
        assert not held.allowed
        await answer(foresign, held.approval_id, "fay", "finance")
        assert (await request(foresign, confirmation=Confirmation.NOT_GIVEN)).needs_confirmation
        assert bank.calls == []
        assert (await request(foresign, confirmation=Confirmation.FLAG)).allowed
    assert either.records("decision")[-1]["confirmation"] == "flag"


@pytest.mark.parametrize(("trusted", "confirmation"), [(False, Confirmation.FLAG), (True, Confirmation.IMPOSSIBLE)])
async def test_a_caller_rule_goes_to_a_person_when_the_caller_cannot_confirm(project, trusted, confirmation):
    hold(project, "caller")
    project.configure(approvals={"caller_confirmation": trusted})
    async with project.running() as foresign:
        held = await request(foresign, confirmation=confirmation)
        assert not held.allowed
        await answer(foresign, held.approval_id, "ann", "approvers")
        assert (await request(foresign, confirmation=confirmation)).allowed


async def test_each_group_needs_its_quorum_of_distinct_people(either):
    hold(either, "finance", "legal", quorum=2)
    async with either.running() as foresign:
        approval_id = (await request(foresign)).approval_id
        await answer(foresign, approval_id, "fay", "finance")
        with pytest.raises(CheckFailedError, match="already approved"):
            await answer(foresign, approval_id, "fay", "finance")
        await answer(foresign, approval_id, "both", "finance", "legal")
        assert not (await request(foresign)).allowed
        await answer(foresign, approval_id, "lee", "legal")
        assert (await request(foresign)).allowed


@pytest.mark.parametrize(
    ("name", "group", "is_person", "objection"),
    [
        ("bot", "approvers", False, "only people vote"),
        ("agent", "approvers", True, "their own request"),
        ("olga", "approvers", True, "their own agent's"),
        ("sam", "sales", True, "not in the group approvers"),
    ],
)
async def test_who_may_not_vote(project, name, group, is_person, objection):
    hold(project, "approvers")
    async with project.running() as foresign:
        held = await request(foresign, caller=replace(AGENT, principal=Principal("agent", owner="olga")))
        for approves in (True, False):
            with pytest.raises(CheckFailedError, match=objection):
                await answer(foresign, held.approval_id, name, group, approves=approves, is_person=is_person)
    assert project.records("vote") == []


async def test_a_repeat_joins_a_dry_run_opens_nothing_and_requests_are_capped(project):
    hold(project, "approvers")
    project.configure(approvals={"max_open": 2})
    async with project.running() as foresign:
        assert (await request(foresign, dry_run=True)).approval_id is None
        first, again, second, third = [await request(foresign, {"amount": amount}) for amount in (1, 1, 2, 3)]
    assert first.approval_id == again.approval_id
    assert "approvals.max_open" in third.decision.reason
    assert [it["id"] for it in project.cli("approvals", "list", "--json").json] == [
        first.approval_id,
        second.approval_id,
    ]


async def test_an_agents_text_cannot_drive_the_approvers_terminal(project):
    hold(project, "approvers")
    async with project.running() as foresign:
        held = await request(foresign, {"to": "bob\x1b[2J\u202egpj\u200b\x9b"})
    for shown in (project.cli("approvals", "show", held.approval_id).out, project.cli("approvals", "list").out):
        assert r"bob\u001b[2J\u202egpj\u200b\x9b" in shown
    assert project.cli("approvals", "show", "apr_none").code == 2
