"""What is erased or secret is nowhere on disk."""

import random
from dataclasses import replace
from functools import partial

import pytest
from sqlmodel import SQLModel

from foresign.approvals.voting import vote
from foresign.model.call import Confirmation
from foresign.model.principal import Principal
from foresign.model.secrets import Hidden
from foresign.store.log import open_log
from tests.gate.test_approvals import answer
from tests.rig import AGENT, ManualClock, tool, until

HOLD = {
    "cedar": '@require_approval forbid (principal, action == Action::"vault.open", resource);',
    "rego": """require_approval contains {"id": "h", "reason": sprintf("%v", [input.arguments])} if {
        input.capability.tool == "open" }""",
}
ANN = Principal("ann", frozenset({"approvers"}), is_person=True)
OTHER = replace(AGENT, principal=Principal("other"))


def on_disk(project):
    """On PostgreSQL, the promise covers only the rows."""
    if project.config.database:
        with open_log(project.config) as log, log.database.reading() as db:
            return str(
                [tuple(row) for it in SQLModel.metadata.sorted_tables for row in db.execute(it.select())]
            ).encode()
    return b"".join(file.read_bytes() for file in project.config.state_dir.iterdir())


@pytest.mark.each_database
async def test_erasure_reaches_records_approvals_plans_and_checklists_while_the_server_runs(either):
    either.allow_all(**HOLD)
    vault = either.upstream("vault", tool("note"), tool("open"))
    steps = ("vault.note", {"text": "PERSONAL"}), ("vault.open", {"text": "PERSONAL" * 2000})
    async with either.running() as foresign:
        await foresign.execute(*steps)
        await foresign.report("create_plan", title="PERSONAL", items=[{"label": "a", "completionCriteria": "b"}])
        await foresign.call("vault.note", {"text": "KEPT"}, OTHER)
        await foresign.services.store.write(lambda _: None)
        assert either.cli("audit", "erase").code == 2
        assert either.cli("audit", "erase", "--principal", "agent", "--json").json == {"records": 5}
        assert (b"PERSONAL" in on_disk(either), b"KEPT" in on_disk(either)) == (False, True)
        assert either.cli("approvals", "list", "--json").json == []
        await foresign.execute(*steps)
    assert len(vault.calls) == 2  # the step that ran before the erasure is still not repeated
    assert (either.verify().code, either.records("erasure")[0]["records"]) == (0, 5)


def test_no_copy_is_left_behind_when_pages_are_rearranged(project):
    chance = random.Random(1)

    def fill(transaction):
        for number in range(6000):
            who = chance.choice(["gone", "stays"])
            fields = {"call": str(number), "principal": who, "capability": "a.b", "status": "ok"}
            transaction.append(
                "outcome", fields, {"result": '"' + who.upper() * chance.choice([2, 20, 200, 1500]) + '"'}
            )

    with open_log(project.config) as log:
        log.write(fill)
    assert project.cli("audit", "erase", "--principal", "gone").code == 0
    assert on_disk(project).count(b"GONE") == 0


async def test_retention_erases_only_what_is_old(project):
    project.configure(audit={"retention": "30d"})
    clock = ManualClock()
    for name in "OLD", "NEW":
        async with project.running(clock) as foresign:
            await foresign.call("workspace.read_file", {"path": name * 3})
        clock.advance(days=20)
    async with project.running(clock):
        await until(lambda: project.records("erasure"))
    assert (b"OLD" * 3 in on_disk(project), b"NEW" * 3 in on_disk(project), project.verify().code) == (False, True, 0)


@pytest.mark.parametrize("declared", [None, {"writeOnly": True}, {"format": "password"}])
async def test_a_secret_argument_is_bound_by_approval_and_stored_nowhere(either, declared):
    either.allow_all("" if declared else '[secret_arguments]\n"vault.*" = ["phrase"]', **HOLD)
    schema = {"login": {"type": "object", "properties": {"phrase": {"type": "string", **(declared or {})}}}}
    vault = either.upstream("vault", tool("note", **schema), tool("open", **schema))
    given = {"login": {"phrase": "HUNTER2"}, "password": "a name alone hides nothing"}
    async with either.running() as foresign:
        report = await foresign.execute(("vault.note", given), ("vault.open", given))
        held = report["steps"][1]["policyDecision"]["approvalId"]
        assert (
            either.cli("approvals", "show", held, "--json").json["arguments"]["login"]["phrase"].startswith("(hidden")
        )
        await answer(foresign, held, "ann", "approvers")
        assert not (
            await foresign.call("vault.open", {**given, "login": {"phrase": "HUNTER3"}}, confirmation=Confirmation.FLAG)
        ).outcome
        async with either.running() as another_process:
            assert "secret argument" in await another_process.error("chaoscore_execute", plan_id=report["planId"])
        assert (await foresign.execute(plan_id=report["planId"]))["evaluation"]["success"]
    either.configure(upstreams={"vault": {"command": "/no/such/server"}})
    async with either.running() as foresign:
        assert (await foresign.decision("vault.open", given)).cause == "unavailable"
        await foresign.execute(("vault__open", given))
    assert vault.calls == [given, given]
    assert (b"HUNTER" in on_disk(either), b"a name alone" in on_disk(either)) == (False, True)
    assert "secret argument" in either.cli("policy", "replay", "--candidate", either.policies).out


@pytest.mark.parametrize(
    ("secret", "text", "scrubbed"),
    [
        ("987", '{"cvv": "987", "id": 19870}', '{"cvv": "(hidden)", "id": 19870}'),
        ('a"b\ncdef', 'got "a\\"b\\ncdef"', 'got "(hidden)"'),
        ("k" * 3000, "why: " + "k" * 900 + "…", "why: (hidden)"),
    ],
)
def test_a_repeat_of_a_secret_is_found_when_short_escaped_or_cut_off(secret, text, scrubbed):
    assert Hidden({}, (secret,)).scrub(text) == scrubbed


async def test_an_erased_plan_is_gone_from_memory_too(project):
    project.allow_all('[secret_arguments]\n"vault.*" = ["phrase"]')
    vault = project.upstream("vault", tool("note"))
    async with project.running() as foresign:
        plan = await foresign.execute(("vault.note", {"phrase": "HUNTER2", "text": "PERSONAL"}), dry_run=True)
        project.cli("audit", "erase", "--all")
        assert "erased" in (await foresign.execute(plan_id=plan["planId"]))["steps"][0]["error"]
    assert (vault.calls, b"PERSONAL" in on_disk(project)) == ([], False)


@pytest.mark.each_database
async def test_erasing_one_call_reaches_its_attempts_and_votes_and_lists_each_repeat(project):
    project.allow_all(**HOLD)
    project.upstream("vault", tool("note"), tool("open"))
    given, items = {"text": 'Zoë "PERSONAL"'}, [{"label": "a", "completionCriteria": "b"}]
    async with project.running() as foresign:
        attempts = [(await foresign.call("vault.open", given)).ruling for _ in range(3)]
        voting = partial(vote, approval_id=attempts[0].approval_id, voter=ANN, approves=False, reason="PERSONAL")
        await foresign.services.store.write(voting)
        await foresign.call("vault.note", {"text": "KEPT, and long enough"})
        repeat = (await foresign.call("vault.note", {"memo": f"for {given['text']}"}, OTHER)).ruling.record
        await foresign.report("create_plan", title=given["text"], items=items)
    erased = project.cli("audit", "erase", "--record", attempts[1].record, "--json").json
    left = erased["repeats"]
    assert (left["records"][0], len(left["records"]), len(left["checklists"])) == (repeat, 4, 1)
    rest = project.cli("audit", "erase", *(f"--record={record}" for record in left["records"]))
    assert rest.out == "Erased the details of 4 records.\n"
    assert (b"PERSONAL" in on_disk(project), b"KEPT" in on_disk(project), project.verify().code) == (False, True, 0)


async def test_erasing_one_call_lists_a_plan_that_repeats_it(project):
    project.upstream("vault", tool("note"))
    async with project.running() as foresign:
        record = (await foresign.call("vault.note", {"text": "PERSONAL"})).ruling.record
        plan = await foresign.execute(("vault.note", {"text": "PERSONAL"}), dry_run=True)
    said = project.cli("audit", "erase", "--record", record).out
    assert (plan["planId"] in said, f"erase --record {record + 2}\n" in said) == (True, True)
    for record in 1, 999:  # the pack, and no record at all
        assert project.cli("audit", "erase", "--record", record).code == 2


def index_on_disk(project):
    if not project.config.database:
        return on_disk(project)
    with open_log(project.config) as log, log.database.reading() as db:
        db.exec_driver_sql("CHECKPOINT")
        return db.exec_driver_sql("SELECT pg_read_binary_file(pg_relation_filepath('ix_call_words'))").scalar()


@pytest.mark.each_database
async def test_the_index_keeps_no_piece_of_an_erased_text(project):
    async with project.running() as foresign:
        for number in range(12):
            await foresign.call("no.such", {"text": "~^~" if number == 3 else "kept"}, OTHER if number == 3 else AGENT)
            assert project.cli("audit", "search").code == 0  # each search writes a part of the index
    piece = b"~^~".hex().encode()
    assert piece in index_on_disk(project)
    assert project.cli("audit", "erase", "--principal", "other").code == 0
    assert piece not in index_on_disk(project)
    assert len(project.cli("audit", "search", "--text", "kept", "--json").json) == 11


async def test_postgres_says_when_a_reader_keeps_the_pieces_and_a_second_run_drops_them(project, postgres, monkeypatch):
    monkeypatch.setattr("foresign.store.postgres.PURGE_SECONDS", 0.2)
    async with project.on(postgres).running() as foresign:
        await foresign.call("no.such", {"text": "~^~"})
    project.cli("audit", "search")
    with open_log(project.config) as log:
        with log.database.reading() as db:
            db.exec_driver_sql("SELECT count(*) FROM call_words")
            assert "run the same command again" in project.cli("audit", "erase", "--all").err
        monkeypatch.undo()
        assert project.cli("audit", "erase", "--all").code == 0
        with log.database.reading() as db:
            indexes = "SELECT count(*) FROM pg_index WHERE indrelid = 'call_words'::regclass"
            assert db.exec_driver_sql(indexes).scalar() == 2
    assert b"~^~".hex().encode() not in index_on_disk(project)
