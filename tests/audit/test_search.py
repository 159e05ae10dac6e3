"""Finding calls, and what cannot be found."""

import asyncio
import json
import sqlite3
import ssl
from contextlib import closing
from dataclasses import replace

import pytest

from foresign.evidence.search import index
from foresign.model.call import Confirmation
from foresign.model.principal import Principal
from foresign.store.log import open_log
from tests.gate.test_approvals import answer, hold, request
from tests.rig import AGENT, Project, cli, tool, until
from tests.store.test_log import run_sql

BILLING = replace(AGENT, principal=Principal("billing-7", owner="dana"), scope="scope-2")
FACTS = """
[tags]
untrusted = ["box.fetch"]
[shell_arguments]
"box.run" = "command"
[commands]
destroy = ["rm"]
[sql_arguments]
"box.query" = { argument = "sql", dialect = "postgres" }
[secret_arguments]
"box.*" = ["key_file"]
"""
RULES = """
@id("no-rm") forbid (principal, action, resource)
when { context.facts has shell && context.facts.shell.classes.contains("destroy") };
@id("ask") @require_approval forbid (principal, action, resource) when { context.facts has sql };
"""


def furnish(project):
    project.allow_all(FACTS, cedar=RULES)
    project.upstream("box", *map(tool, ("fetch", "run", "query", "save", "die")), path_root=project.workspace)


def found(project, *options):
    done = project.cli("audit", "search", "--json", *options)
    assert done.code == 0, done.err
    return [it["arguments"]["n"] for it in done.json]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def day(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("day"))
    furnish(project.on(request.getfixturevalue("postgres")) if request.param == "postgres" else project)
    (project.workspace / "Books").mkdir()
    (project.workspace / "short").symlink_to("Books")
    query = {"n": 4, "sql": "delete from shop.customers"}

    async def make_calls():
        async with project.running() as foresign:
            await foresign.call("box.save", {"n": 1, "path": "short/q4.csv", "text": "Grüße, 100% 東京"}, BILLING)
            await foresign.call("box.fetch", {"n": 2, "url": "https://cdn.%65vil.example/a"})
            await foresign.call("box.run", {"n": 3, "command": "rm Books/q4.csv.bak"})
            await answer(
                foresign, (await foresign.call("box.query", query)).ruling.approval_id, "oidc:Ann", "approvers"
            )
            await foresign.call("box.query", query)
            await foresign.call("box.save", {"n": 5, "text": "x " * 40_000 + "needle", "to": "jo.ann@mail.example"})
            await foresign.call("box.save", {"n": 6, "file": "plain", "key_file": "hunter2"})
            await foresign.call("box.die", {"n": 7, "text": 'a" OR b* \\ (c)'})

    asyncio.run(make_calls())
    return project


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        (("--path", "Books/q4.csv"), [1]),
        (("--path", "short/q4.csv"), [1]),
        (("--path", "{root}/books/"), [3, 1]),
        (("--path", "{root}/Boo"), []),
        (("--path", "/Books"), []),
        (("--path", "*.bak"), [3]),
        (("--path", "plain"), [6]),
        (("--path", "hunter2"), []),
        (("--text", "hunter2"), []),
        (("--text", "GRÜSSE, 100%"), [1]),
        (("--text", "東"), [1]),
        (("--text", "eedl"), [5]),
        (("--text", 'a" OR b* \\ ('), [7]),
        (("--text", "1_0%"), []),
        (("--host", "evil.example"), [2]),
        (("--host", "https://cdn.evil.example/other"), [2]),
        (("--host", "vil.example"), []),
        (("--host", "mail.example"), [5]),
        (("--host", "ann@mail.example"), []),
        (("--class", "destroy", "--rule", "no-rm", "--status", "denied"), [3]),
        (("--table", "Customers", "--approver", "ann", "--status", "ok"), [4]),
        (("--decision", "require_approval", "--status", "held"), []),
        (("--status", "unknown"), [7]),
        (("--principal", "billing*", "--capability", "box__save"), [1]),
        (("--since", "1h", "--limit", "2"), [7, 6]),
    ],
)
def test_a_search_and_its_export_find_the_same_calls(day, options, calls):
    options = [it.format(root=day.workspace) for it in options]
    assert found(day, *options) == calls
    if "--limit" not in options:
        events = map(json.loads, day.cli("audit", "export", "--format", "ocsf", "-o", "-", *options).out.splitlines())
        assert {it["api"]["request"]["data"]["n"] for it in events if it["activity_name"] == "decision"} == set(calls)


def test_exports_say_where_a_path_led_and_who_answers_for_the_agent(day):
    for kind in "csv", "ocsf", "html":
        text = day.cli("audit", "export", "--format", kind, "-o", "-", "--principal", "billing-7").out
        assert (str(day.workspace / "Books/q4.csv") in text, "dana" in text) == (True, True)
        bare = day.cli("audit", "export", "--format", kind, "-o", "-", "--no-details").out
        assert "q4.csv" not in bare  # with its dot, which no signature holds by chance


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (("--status", "denid"), "did you mean"),
        (("--host", "a b"), "neither a host"),
        (("--text", "x" * 1001), "limit"),
        (("--text", " "), "blank"),
        (("--since", "soon"), "since"),
    ],
)
def test_a_malformed_filter_names_its_fault(day, options, problem):
    done = day.cli("audit", "search", *options)
    assert (done.code, done.out, problem in done.err) == (2, "", True)


def test_a_page_says_how_to_get_the_next(day):
    before = day.cli("audit", "search", "-n", "5").err.split("--before ")[1].partition(",")[0]
    assert found(day, "--before", before) == [2, 1]


def test_a_timeline_tells_what_was_read_and_what_was_stopped_after(day):
    timeline = day.cli("audit", "timeline", "agent", "--json").json
    assert [(it["status"], it["read"], it["after_untrusted"]) for it in timeline["moments"][:3]] == [
        ("ok", ["untrusted"], False),
        ("denied", [], True),
        ("ok", [], True),
    ]
    assert "After that: 4 sent to a tool, 0 held, 1 stopped" in day.cli("audit", "timeline", "agent").out
    assert day.cli("audit", "timeline", "nobody").code == 2


def test_the_index_can_be_built_again(day):
    everything = found(day)
    run_sql(day, "UPDATE call_index SET status = 'denied'")
    assert found(day, "--status", "denied") == [3]  # it only proposes
    assert day.cli("audit", "reindex").code == 0
    assert (found(day), found(day, "--status", "unknown")) == (everything, [7])


async def test_no_index_keeps_what_was_erased(project):
    furnish(project)
    word = ssl.RAND_bytes(6).hex()
    async with project.running() as foresign:
        record = (await foresign.call("box.save", {"n": 1, "text": f"~{word}"})).ruling.record
    assert found(project, "--text", word) == [1]
    project.cli("audit", "export", "--text", word, "-o", project.root / "log.jsonl")
    assert cli("audit", "verify", project.root / "log.jsonl", "--key", project.cli("audit", "key").out).code == 0
    for it in record, project.records("export")[0]["index"]:
        assert project.cli("audit", "erase", "--record", it).code == 0
    said = project.cli("audit", "search", "--text", word).out
    assert ("No call matches" in said, "of 1 call are no longer stored" in said) == (True, True)
    stored = b"".join(file.read_bytes() for file in project.config.state_dir.glob("foresign.db*"))
    assert (word.encode() in stored, f"~{word[:2]}".encode().hex().encode() in stored) == (False, False)
    with closing(sqlite3.connect(project.config.state_dir / "foresign.db")) as database:
        assert len(database.execute("SELECT * FROM call_words").fetchall()) == 1


async def test_an_erasure_overtakes_an_indexer_that_has_read_the_call(project, monkeypatch):
    furnish(project)
    async with project.running() as foresign:
        await foresign.call("box.save", {"n": 1, "text": "private"})
    run_sql(project, "UPDATE index_mark SET reached = 0")
    with open_log(project.config) as log:
        writing = log.database.writing
        monkeypatch.setattr(log.database, "writing", lambda: project.cli("audit", "erase", "--all") and writing())
        assert index.advance(log.database)[0] == 0


@pytest.mark.parametrize(("rested", "limit", "is_indexed"), [(0.01, 100, False), (0.01, 1, True), (60, 100, True)])
async def test_indexing_waits_for_a_lull_but_not_for_ever(project, monkeypatch, rested, limit, is_indexed):
    monkeypatch.setattr(index, "MAX_PUT_OFF", limit)
    async with project.running() as foresign:
        await foresign.call("no.such")
    run_sql(project, "UPDATE index_mark SET reached = 0")
    with open_log(project.config) as log:
        size, _ = index.take_turn(log.database, 0, rested)
        with log.database.reading() as connection:
            assert index.standing(connection) == (size if is_indexed else 0, size)
    assert "no.such" in project.cli("audit", "search", "--text", "no.such").out


async def test_a_server_indexes_by_itself(project, monkeypatch):
    monkeypatch.setattr(index, "IDLE_SECONDS", 0.01)
    async with project.running() as foresign:
        record = (await foresign.call("no.such")).ruling.record

        async def is_indexed():
            return (await foresign.services.store.read(index.standing))[0] > record

        assert await until(is_indexed)


@pytest.mark.parametrize(
    "text",
    ["https://ev\til.example/", "curl https://ev''il.example", "请访问evil.example获取", '{"a": "\\nevil.example"}'],
)
async def test_a_host_is_found_however_it_was_wrapped(project, text):
    async with project.running() as foresign:
        await foresign.call("no.such", {"n": 1, "text": text})
    assert found(project, "--host", "evil.example") == [1]


async def test_a_call_that_its_user_confirms_is_one_story_each_time(project):
    hold(project, "caller")
    async with project.running() as foresign:
        for confirmation in [Confirmation.NOT_GIVEN, Confirmation.ELICITATION] * 2:
            record = (await request(foresign, {"n": 1}, confirmation=confirmation)).record
    assert [(it["status"], it["attempts"]) for it in project.cli("audit", "search", "--json").json] == [("ok", 2)] * 2
    project.cli("audit", "erase", "--record", record)
    assert found(project, "--text", "n") == [1]


async def test_a_timeline_has_a_held_call_where_it_ran(project):
    furnish(project)
    async with project.running() as foresign:
        held = await foresign.call("box.query", {"sql": "select 1"})
        await foresign.call("box.fetch")
        await answer(foresign, held.ruling.approval_id, "ann", "approvers")
        await foresign.call("box.query", {"sql": "select 1"})
    assert "After that: 1 sent" in project.cli("audit", "timeline", "agent").out


async def test_the_paths_and_session_of_every_attempt_are_searched(project):
    furnish(project)
    link, query = project.workspace / "link", {"n": 1, "sql": "select 1", "path": "link"}
    async with project.running() as foresign:
        for name in "first", "middle", "last":
            link.unlink(missing_ok=True)
            link.symlink_to(name)
            await foresign.call("box.query", query, replace(AGENT, scope=name))
        record = (await foresign.call("box.save", {"n": 2}, replace(AGENT, scope="middle"))).ruling.record
    assert [found(project, "--path", name) for name in ("first", "middle", "last", "other")] == [[1], [1], [1], []]
    assert len(project.cli("audit", "timeline", record, "--json").json["moments"]) == 2


async def test_a_call_that_was_refused_before_the_rules_is_found_by_its_paths(project):
    async with project.running() as foresign:
        await foresign.call("no.such", {"n": 1, "path": "./billing/q4.csv"})
        await foresign.call("no.such", {"n": 2, "command": "cat '/srv/billing/q3.csv' | wc", "why": "for billing"})
    wanted = {"billing": [2, 1], "/srv/billing/q4.csv": [1], "/srv": [2], "q2.csv": []}
    assert {path: found(project, "--path", path) for path in wanted} == wanted


async def test_a_host_is_found_in_either_of_its_spellings(project):
    async with project.running() as foresign:
        for number, host in enumerate(["www.Bücher.example", "www.XN--bcher-kva.example", "xn--99999999.example"]):
            await foresign.call("no.such", {"n": number, "url": f"https://{host}/"})
    assert found(project, "--host", "bücher.example") == found(project, "--host", "xn--bcher-kva.example") == [1, 0]
    assert found(project, "--host", "xn--99999999.example") == [2]


async def test_classes_and_tables_are_found_where_no_rule_reads_them(project):
    furnish(project)
    project.allow_all(FACTS)
    async with project.running() as foresign:
        await foresign.call("box.run", {"n": 1, "command": "rm a"})
        await foresign.call("box.query", {"n": 2, "sql": "select * from customers"})
    assert (found(project, "--class", "destroy"), found(project, "--table", "customers")) == ([1], [2])
