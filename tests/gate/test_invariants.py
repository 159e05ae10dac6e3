"""The promises that everything else rests on."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from foresign.errors import StoreError
from foresign.gate.cleanup import Cleanup
from foresign.model.call import text_result
from foresign.model.capability import Capability
from foresign.store.log import Transaction, open_log
from foresign.store.records import DISPATCHED, count
from foresign.tools.binding import Binding
from tests.rig import ROOT, until


def offer(foresign, handler):
    capability = Capability("probe", "run", {"name": "run", "inputSchema": {"type": "object"}})
    foresign.services.registry.add_built_in("probe", [Binding(capability, handler)])


def offer_recorder(foresign):
    calls = []

    async def handler(call, _channel):
        calls.append(call.arguments)
        return text_result("done")

    offer(foresign, handler)
    return calls


def second_connection(project):
    return closing(sqlite3.connect(project.folder / ".foresign/foresign.db", isolation_level=None))


async def test_a_handler_can_read_its_own_signed_record(project):
    async def handler(call, _channel):
        with second_connection(project) as database:
            query = "SELECT body, position < (SELECT size FROM head) FROM record WHERE call = ?"
            return {"content": [], "seen": database.execute(query, [call.id]).fetchall()}

    async with project.running() as foresign:
        offer(foresign, handler)
        responses = await asyncio.gather(*(foresign.call("probe.run") for _ in range(30)))
    for response in responses:
        [(body, covered_by_checkpoint)] = response.outcome.result["seen"]
        assert json.loads(body)["dispatched"]
        assert covered_by_checkpoint


@pytest.mark.parametrize("write", ["INSERT ON record", "UPDATE ON head"])
async def test_a_failing_store_means_no_handler_call(project, write):
    async with project.running() as foresign:
        calls = offer_recorder(foresign)
        with second_connection(project) as database:
            database.execute(f"CREATE TRIGGER broken BEFORE {write} BEGIN SELECT RAISE(FAIL, 'disk error'); END")
            decisions = await asyncio.gather(*(foresign.decision("probe.run") for _ in range(10)))
            assert {(decision.effect, decision.cause) for decision in decisions} == {("deny", "not_recorded")}
            assert calls == []
            database.execute("DROP TRIGGER broken")
        await foresign.call("probe.run", {"n": 1})
    assert calls == [{"n": 1}]
    assert project.verify().code == 0


def test_a_write_that_failed_does_not_keep_the_lock_from_other_processes(project):
    with open_log(project.config) as log, second_connection(project) as database:
        database.execute("CREATE TRIGGER broken BEFORE UPDATE ON head BEGIN SELECT RAISE(FAIL, 'disk error'); END")
        with pytest.raises(StoreError, match="disk error"):
            log.write(lambda transaction: transaction.append("note", {}))
        database.execute("DROP TRIGGER broken")
        assert log.write(lambda transaction: transaction.append("note", {})) == 1


async def test_arguments_changed_after_submission_do_not_run(project):
    async with project.running() as foresign:
        calls, arguments = offer_recorder(foresign), {"to": ["alice"]}
        submitted = asyncio.create_task(foresign.call("probe.run", arguments))
        await asyncio.sleep(0)
        arguments["to"].append("mallory")
        await submitted
    assert calls == [{"to": ["alice"]}] == [project.records("decision")[0]["details"]["arguments"]]


async def test_a_dry_run_is_recorded_and_calls_nothing(project):
    async with project.running() as foresign:
        calls = offer_recorder(foresign)
        assert (await foresign.call("probe.run", dry_run=True)).ruling.allowed
    [record] = project.records("decision")
    assert (record["dry_run"], record["dispatched"], calls) == (True, False, [])


async def test_cancelling_a_running_call_records_an_unknown_outcome(project):
    started = asyncio.Event()

    async def handler(_call, _channel):
        started.set()
        await asyncio.Event().wait()

    async with project.running() as foresign:
        offer(foresign, handler)
        task = asyncio.create_task(foresign.call("probe.run"))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
    assert [record["status"] for record in project.records("outcome")] == ["unknown"]


async def test_a_call_cancelled_during_its_commit_is_closed_and_never_sent(project):
    async with project.running() as foresign:
        calls, disk = offer_recorder(foresign), threading.Event()
        foresign.services.store.write_soon(lambda _: disk.wait())
        task = asyncio.create_task(foresign.call("probe.run"))
        await asyncio.sleep(0)
        task.cancel()
        disk.set()
        [outcome] = await until(lambda: project.records("outcome"))
    assert (outcome["status"], calls) == ("error", [])


async def test_a_sweep_leaves_a_cancelled_call_to_the_commit_that_is_about_to_report(project):
    async with project.running() as foresign:
        store, admission, report = foresign.services.store, foresign.services.gate.admission, threading.Event()
        offer_recorder(foresign)
        append = Transaction.append

        def stall_after_commit(transaction, kind, *arguments, **options):
            if kind == "decision":
                transaction.on_commit.append(lambda: report.wait(10))
            return append(transaction, kind, *arguments, **options)

        def is_on_disk(connection):
            return count(connection, DISPATCHED)

        with patch.object(Transaction, "append", stall_after_commit), patch("foresign.store.store.QUICK_SECONDS", 0):
            call = asyncio.create_task(foresign.call("probe.run"))
            await until(lambda: store.read(is_on_disk))
        call.cancel()
        await asyncio.wait([call])
        sweep = asyncio.create_task(Cleanup(store, admission.process, admission.unfinished).run())
        await asyncio.wait([sweep], timeout=0.2)
        report.set()
        await until(lambda: not admission.unfinished)
        sweep.cancel()
    assert [record["status"] for record in project.records("outcome")] == ["error"]


async def test_a_handlers_own_exception_text_reaches_nobody(project):
    async def handler(_call, _channel):
        raise RuntimeError("password=hunter2")

    async with project.running() as foresign:
        offer(foresign, handler)
        outcome = (await foresign.call("probe.run")).outcome
    assert outcome.status == "unknown"
    assert "hunter2" not in json.dumps([outcome.result, project.records()])


async def test_an_unknown_name_stays_out_of_the_permanent_body(project):
    async with project.running() as foresign:
        decision = await foresign.decision("my-secret.thing")
    [record] = project.records("decision")
    assert decision.reason == "Unknown capability 'my-secret.thing'"
    assert (record["capability"], record["details"]["requested"]) == ("unknown", "my-secret.thing")


@pytest.mark.parametrize(
    ("file", "line", "contract"),
    [
        ("server/shortcut.py", "from foresign.tools.invoke import invoke", "Handlers have one call site"),
        ("facts/policy_input.py", "import foresign.model.clock", "Deciding needs no store, clock or file system"),
    ],
)
def test_import_linter_holds_the_design(tmp_path, file, line, contract):
    for package in ("service/foresign", "audit/foresign_audit"):
        shutil.copytree(ROOT / package, tmp_path / Path(package).name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    with (tmp_path / "foresign" / file).open("a") as source:
        source.write(line)
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], cwd=tmp_path, capture_output=True, text=True)
    assert f"{contract} BROKEN" in done.stdout
    assert "1 broken" in done.stdout
