"""Several processes on one database, and what happens when one of them, or the database, goes away."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest
from sqlalchemy import func, select
from sqlmodel import SQLModel

from foresign.errors import StoreError
from foresign.gate.commit import Permit
from foresign.gate.history import stored as history
from foresign.model.principal import Caller
from foresign.store.expiry import clear_expired
from tests.console.visitor import person, visiting
from tests.gate.test_approvals import PAYMENT, answer, hold, request
from tests.gate.test_history import BUDGET, flow
from tests.postgres import running_postgres
from tests.rig import AGENT, ManualClock, Project, free_port, tool, until

pytestmark = pytest.mark.slow


async def test_a_call_held_on_one_replica_is_approved_on_another_and_runs_once(tmp_path, postgres):
    project = Project(tmp_path).on(postgres)
    bank = hold(project, "finance")
    async with AsyncExitStack() as stack:
        # They start together on an empty database, so they race to migrate it and to make the key.
        replicas = await asyncio.gather(*(stack.enter_async_context(project.replica()) for _ in range(3)))
        token = await asyncio.to_thread(project.token, "bot")
        clients = [await stack.enter_async_context(replica.client(token)) for replica in replicas]
        held = (await clients[0].call_tool("bank__pay", PAYMENT)).meta["foresign/decision"]["approvalId"]
        async with visiting(replicas[1].url, person(project, "ann", "finance")) as ann:
            await ann.vote(held)
        results = await asyncio.gather(*(client.call_tool("bank__pay", PAYMENT) for client in clients * 4))
    assert (sum(not result.is_error for result in results), bank.calls) == (1, [PAYMENT])
    assert (len(project.records("key")), len(project.records("tool")), project.verify().code) == (1, 1, 0)


@pytest.mark.each_database
async def test_a_dead_processs_call_is_closed_as_unknown_and_a_living_ones_is_not(project):
    upstream = project.upstream("up", tool("sleep"))
    async with project.running() as survivor:
        waiting = asyncio.create_task(survivor.call("up.sleep", {"seconds": 120}))
        async with project.raw_client() as doomed:
            doomed.send("tools/call", {"name": "up__sleep", "arguments": {"seconds": 121}}, id=2)
            await until(lambda: len(upstream.calls) == 2)
            assert project.records("outcome") == []
            doomed.process.kill()
        [outcome] = await until(lambda: project.records("outcome"))
        seconds = {it["call"]: it["details"]["arguments"]["seconds"] for it in project.records("decision")}
        assert (outcome["status"], seconds[outcome["call"]]) == ("unknown", 121)
        waiting.cancel()
    assert len(project.records("outcome")) == 2


async def test_nothing_runs_while_postgres_is_down_and_no_outcome_is_lost(tmp_path):
    with running_postgres(free_port()) as server:
        project = Project(tmp_path).on(server)
        upstream = project.upstream("up", tool("sleep"))
        async with project.running() as foresign:
            under_way = asyncio.create_task(foresign.call("up.sleep", {"seconds": 0.1}))
            await until(lambda: upstream.calls)
            server.crash()
            assert (await under_way).outcome.status == "ok"
            assert (await foresign.decision("up.sleep")).cause == "not_recorded"
            server.start()
            assert (await foresign.call("up.sleep")).outcome
            await until(lambda: len(project.records("outcome")) == 2)
        assert ([it["status"] for it in project.records("outcome")], project.verify().code) == (["ok", "ok"], 0)


async def test_a_commit_that_only_seemed_to_fail_is_closed_as_unknown(project, monkeypatch):
    monkeypatch.setattr("foresign.gate.cleanup.TICK_SECONDS", 0.02)
    async with project.running() as foresign:
        log = foresign.services.store.log
        commit = log.write_all

        def lose_the_reply(jobs, **options):
            results = commit(jobs, **options)
            if any(isinstance(result, Permit) for result in results):
                raise StoreError("the connection was lost")
            return results

        monkeypatch.setattr(log, "write_all", lose_the_reply)
        assert (await foresign.call("workspace.list_files")).outcome is None
        assert [it["status"] for it in await until(lambda: project.records("outcome"))] == ["unknown"]


@pytest.mark.each_database
async def test_what_has_expired_is_cleared_away(project):
    project.allow_all(BUDGET, cedar='@require_approval forbid (principal, action == Action::"bank.hold", resource);')
    project.upstream("bank", tool("pay"), tool("hold"))
    clock, caller = ManualClock(), Caller(AGENT.principal, "session", "http")
    tables = [SQLModel.metadata.tables[name] for name in ("plan", "dispatch", "approval", "mark", "tally")]
    async with project.running(clock) as foresign:
        store = foresign.services.store
        await foresign.execute(
            ("workspace.list_files", {}), ("bank.pay", {"amount": 1}), ("bank.hold", {}), caller=caller
        )
        for hours, are_left in (0, True), (26, False):
            for _ in range(2):  # history goes only once the clock has stayed ahead
                clock.advance(hours=hours)
                await clear_expired(store)
            counts = await store.read(lambda db: [db.scalar(select(func.count()).select_from(it)) for it in tables])
            assert list(map(bool, counts)) == [are_left] * len(tables)


def test_a_database_that_cannot_be_reached_is_named_without_its_password(project):
    project.configure(database=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/logs")
    project.settings.pop("signing_key", None)
    project.configure()
    assert "signing_key" in project.cli("audit", "key").err
    project.configure(signing_key="signing.key")
    done = project.cli("audit", "key")
    assert (done.code, "the database logs" in done.err, "hunter2" in done.err) == (2, True, False)


async def test_a_frozen_database_refuses_a_call_and_keeps_its_approval(project, monkeypatch):
    bank, thaw = hold(project, "approvers"), threading.Event()
    async with project.running() as foresign:
        await answer(foresign, (await request(foresign)).approval_id, "ann", "approvers")
        foresign.services.store.write_soon(lambda _: thaw.wait())
        with monkeypatch.context() as patch:
            patch.setattr("foresign.gate.recorder.TIMEOUT_SECONDS", 0.05)
            assert (await request(foresign)).decision.cause == "not_recorded"
        thaw.set()
        assert (await request(foresign)).allowed
    assert bank.calls == [PAYMENT]


async def test_a_result_waits_until_its_sightings_are_stored(project, monkeypatch):
    flow(project)
    failures, sight = [StoreError("down")] * 2, history.sight

    def sight_at_last(*arguments):
        if failures:
            raise failures.pop()
        sight(*arguments)

    monkeypatch.setattr(history, "sight", sight_at_last)
    async with project.running() as foresign:
        await foresign.call("mail.read")
        assert await foresign.services.store.read(lambda it: it.execute(history.SIGHTING.select()).all())


def test_an_address_is_read_as_libpq_reads_it(project, postgres):
    several = postgres.new_schema().replace("@", f"@127.0.0.1:{free_port()},")
    project.configure(database=several, signing_key="signing.key")
    assert project.cli("token", "create", "bot").code == 0
    project.configure(database="postgresql://foresign@%2Fno%2Fsuch/postgres")
    assert "/no/such/.s.PGSQL" in project.cli("token", "list").err
