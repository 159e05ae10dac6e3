"""A clock that jumps and returns frees nothing."""

import pytest

from foresign.errors import AuthenticationError
from foresign.server.identity.authenticator import Authenticator
from foresign.store.expiry import clear_expired
from foresign.store.tables import Tally, table_of
from tests.gate.test_approvals import request
from tests.gate.test_grants import ANN, cast, grantable
from tests.gate.test_history import BUDGET, budget, flow, pays
from tests.rig import ManualClock

JUMPS = pytest.mark.parametrize("days", [-2, -400, 2, 400])


@pytest.fixture
def daily(project):
    budget(project)
    (project.policies / "facts.toml").write_text(BUDGET.replace("1h", "24h"))
    return project


@JUMPS
@pytest.mark.each_database
@pytest.mark.parametrize("before", [0, 6])
async def test_a_budget_keeps_what_was_spent_before_and_during_a_jump(daily, days, before):
    clock = ManualClock()
    async with daily.running(clock) as foresign:
        assert not before or await pays(foresign, before)
    clock.advance(days=days)
    async with daily.running(clock) as foresign:
        assert await pays(foresign, 9 - before)
        assert days > 0 or not await pays(foresign, 2)
        for _ in range(2):
            clock.advance(hours=1)
            await clear_expired(foresign.services.store)
        clock.advance(days=-days)
        await clear_expired(foresign.services.store)
        assert [await pays(foresign, amount) for amount in (2, 1)] == [False, True]
        for _ in range(2):  # what was counted ahead may take a second window to leave
            clock.advance(hours=24, minutes=2)
            is_full = await pays(foresign, 10)
            if is_full:
                break
        assert is_full


async def test_old_counts_are_still_cleared_away(daily):
    async with daily.running(clock := ManualClock()) as foresign:
        assert await pays(foresign, 1)
        for _ in range(3):
            clock.advance(days=1)
            await clear_expired(foresign.services.store)
        assert (
            await foresign.services.store.read(lambda connection: connection.scalar(table_of(Tally).select())) is None
        )


@JUMPS
@pytest.mark.parametrize("reads", [("before",), ("during",), ("before", "during")])
async def test_a_tag_is_still_there_when_the_clock_returns(project, days, reads):
    flow(project)
    async with project.running(clock := ManualClock()) as foresign:
        for moment, jump in ("before", days), ("during", -days):
            assert moment not in reads or (await foresign.call("mail.read")).outcome
            clock.advance(days=jump)
            await clear_expired(foresign.services.store)
        assert not (await foresign.call("mail.delete")).outcome


@pytest.mark.parametrize("grant", [0, 600])
async def test_leave_that_was_given_while_the_clock_ran_ahead_does_not_last_until_then(project, grant):
    grantable(project)
    async with project.running(clock := ManualClock()) as foresign:
        clock.advance(days=2)
        await cast(foresign, (await request(foresign)).approval_id, ANN, grant=grant)
        clock.advance(days=-2)
        assert not (await request(foresign)).allowed


async def test_an_expired_approval_is_not_revived(project):
    grantable(project)
    async with project.running(clock := ManualClock()) as foresign:
        await cast(foresign, (await request(foresign)).approval_id, ANN)
        clock.advance(minutes=70)
        await clear_expired(foresign.services.store)
        clock.advance(minutes=-30)
        assert not (await request(foresign)).allowed


async def test_a_token_that_an_operator_ended_is_not_revived(project):
    secret = project.token("bot")
    project.cli("token", "expire", "bot")
    (clock := ManualClock()).advance(days=-2)
    async with project.running(clock) as foresign:
        with pytest.raises(AuthenticationError, match="expired"):
            await Authenticator(foresign.services.store, None).authenticate(f"Bearer {secret}")
