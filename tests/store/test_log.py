import asyncio
import fcntl
import threading

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlmodel import SQLModel

from foresign.errors import StoreError
from foresign.store.keys import KeyFile
from foresign.store.log import open_log
from foresign.store.store import Store
from foresign_audit.note import SignerKey
from tests.rig import Project

pytestmark = pytest.mark.each_database


def note(transaction):
    return transaction.append("note", {})


def run_sql(project, statement, **values):
    with open_log(project.config) as log, log.database.writing() as connection:
        connection.execute(text(statement), values)


def test_the_migrations_build_the_declared_tables(project):
    with open_log(project.config) as log, log.database.reading() as connection:
        # SQLAlchemy has no way to declare a full-text table.
        declared = {"include_name": lambda name, *_: not (name or "").startswith("call_words")}
        assert compare_metadata(MigrationContext.configure(connection, opts=declared), SQLModel.metadata) == []


def test_state_is_owner_only(tmp_path):
    project = Project(tmp_path)
    with open_log(project.config):
        state = project.config.state_dir
        assert {path.stat().st_mode & 0o077 for path in [state, *state.iterdir()]} == {0}


def test_a_database_from_a_newer_release_is_refused(project):
    run_sql(project, "UPDATE alembic_version SET version_num = '9999'")
    assert "newer release" in project.cli("audit", "tail").err


def test_a_forged_head_is_never_extended(project):
    run_sql(project, "UPDATE head SET frontier = :forged", forged=bytes(32))
    assert "does not match the stored tree" in project.cli("audit", "tail").err


def test_a_missing_or_wrong_key_is_never_replaced(project):
    name = project.cli("audit", "key").out.partition("+")[0]
    project.config.key_file.unlink()
    assert "signing key is missing" in project.cli("audit", "key").err
    assert not project.config.key_file.exists()
    KeyFile(SignerKey.generate(name), bytes(32)).save(project.config.key_file)
    assert "not signed by the key" in project.cli("audit", "key").err


def test_a_record_edited_in_the_database_is_named(project):
    run_sql(project, "UPDATE record SET body = replace(body, 'key', 'kay')")
    assert "record 0 (line 2): it was altered" in project.verify().err


async def test_jobs_share_a_commit_and_one_that_fails_spares_the_rest(project):
    def broken(transaction):
        note(transaction)
        raise KeyError

    with open_log(project.config) as log:
        store, disk = Store(log), threading.Event()
        store.write_soon(lambda _: disk.wait())
        shared = [store.write(lambda transaction: transaction) for _ in range(50)]
        disk.set()
        assert len(set(await asyncio.gather(*shared))) <= 2
        first, failed, last = await asyncio.gather(*map(store.write, [note, broken, note]), return_exceptions=True)
        await store.close()
        with pytest.raises(StoreError, match="shutting down"):
            await store.write(note)
    assert (first, type(failed), last) == (1, StoreError, 2)
    assert "Verified: 4 records" in project.verify().out


@pytest.mark.slow
async def test_several_processes_and_a_restart_make_one_log(project):
    async def one_process(calls):
        async with project.raw_client() as client:
            for number in range(calls):
                client.send("tools/call", {"name": "workspace__list_files"}, id=number)
            return [(await client.reply())["result"]["isError"] for _ in range(calls)]

    assert await asyncio.gather(*(one_process(25) for _ in range(4))) == [[False] * 25] * 4
    await one_process(10)
    assert len(project.records("decision")) == len(project.records("outcome")) == 110
    assert "Verified: 223 records" in project.verify().out


async def test_a_lock_that_is_never_released_denies_instead_of_hanging(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.setattr("foresign.store.sqlite.BUSY_SECONDS", 0.1)
    async with project.running() as foresign:
        with (project.config.state_dir / "write.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert (await foresign.decision("workspace.list_files")).cause == "not_recorded"


def test_an_export_never_replaces_the_key_or_a_link(project):
    assert "own files" in project.cli("audit", "export", "-o", project.config.key_file).err
    assert "own files" in project.cli("audit", "verifier", "-o", project.config.key_file).err
    (project.root / "export.jsonl").symlink_to("real.jsonl")
    assert project.verify().code == 0
    assert (project.root / "export.jsonl").is_symlink()
