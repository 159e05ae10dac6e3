"""Ways around the gate that were once open, each with its relatives."""

import asyncio
import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import httpx2
import pytest

from foresign.facts.declared.paths import paths_of
from foresign.model.call import Call, Confirmation, Outcome, Status, text_result
from foresign.model.capability import Capability
from foresign.model.principal import Principal
from foresign.support.jsonrpc.lines import Unreadable
from foresign.support.jsonrpc.requests import parse_request
from tests.audit.test_erasure import on_disk
from tests.gate.test_approvals import PAYMENT, answer, hold
from tests.gate.test_history import budget, flow, pays
from tests.rig import AGENT, ManualClock, fact_context_of, tool, until
from tests.server.test_held_calls import ERAS, user_who

EITHER_WAY = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}


@pytest.fixture
def files(project):
    project.use_pack("observe")
    (served := project.root / "served").mkdir()
    (served / ".env").write_text("KEY=1")
    (served / "l").symlink_to(".")
    for name in "caf\u00e9", "Keys":
        (served / name).symlink_to(".env")
    return project.upstream("files", tool("read", paths=EITHER_WAY, options={}, path="string"), path_root=served)


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "l/" * 2045 + ".env"},
        {"path": "l/" * 3000 + ".env"},
        {"path": "x/" * 3000 + ".env"},
        {"paths": '[".env"]'},
        {"path": ".en?"},
        {"path": ".ss*/config"},
        {"path": "cafe\u0301"},
        {"path": "\u212aeys"},
        {"path": ' [".env"]'},
        {"options": '{"file": ".env"}'},
        {"files": {"id_rsa": "its content"}},
        {"pATH_": "a", "fILE": ".env"},
        {"path": ".env. "},
        {"path": ".env::$DATA"},
    ],
    ids=lambda it: json.dumps(it)[:30],
)
async def test_no_length_or_spelling_hides_a_secret_path(project, files, arguments):
    async with project.running() as foresign:
        decision = await foresign.decision("files.read", arguments)
    assert decision.rules == ("no-secrets",) or "limit of 4096" in decision.reason
    assert files.calls == []


async def test_what_merely_looks_like_those_still_runs(project, files):
    calls = [{"paths": '["notes.txt"]'}, {"source": "x = a / b\n" * 2000}, {"options": {"a": 1, "A": 2}}]
    async with project.running() as foresign:
        for arguments in calls:
            await foresign.call("files.read", arguments)
    assert files.calls == calls


async def test_a_path_that_leads_deeper_than_can_be_followed_is_refused(project, files):
    folder = os.open(project.root / "served", os.O_RDONLY)
    for _ in range(20):
        os.mkdir("d" * 250, dir_fd=folder)
        os.symlink("d" * 250, "s", dir_fd=folder)
        parent, folder = folder, os.open("s", os.O_RDONLY, dir_fd=folder)
        os.close(parent)
    os.symlink(project.root / "served/.env", "out", dir_fd=folder)
    os.close(folder)
    async with project.running() as foresign:
        assert "too deep" in (await foresign.decision("files.read", {"path": "s/" * 20 + "out"})).reason


async def test_foresigns_own_files_are_found_however_many_paths_come_first(project, files):
    key, others = str(project.config.key_file), [f"/tmp/{number}" for number in range(5000)]
    async with project.running() as foresign:
        for items in [*others, key], {key: 1}, ["/." * 3000 + key], json.dumps([key]):
            assert (await foresign.decision("files.read", {"items": items})).cause == "protected_path"


async def test_a_rule_on_an_argument_sees_it_as_the_server_would_unpack_it(rego):
    rego.allow_all(rego='deny contains "force" if input.arguments.options.force')
    rego.upstream("git", tool("push", options={"type": ["string", "object"]}), tool("say", options="string"))
    async with rego.running() as foresign:
        assert (await foresign.decision("git.push", {"options": '{"force": true}'})).rules == ("force",)
        assert (await foresign.call("git.say", {"options": '{"force": true}'})).outcome


@pytest.mark.parametrize(
    "arguments",
    [{"amount": 1, "Amount": 1000}, {"AMOUNT": 1000}, {"lines": [{"\u017fum": 5}]}, {"memo": 1, "Memo": 2}],
)
async def test_names_that_differ_only_in_case_are_refused(project, arguments):
    lines = {"type": "array", "items": {"properties": {"sum": {}}}}
    bank = project.upstream("bank", tool("pay", amount="integer", lines=lines))
    async with project.running() as foresign:
        assert "only in letter case" in (await foresign.decision("bank.pay", arguments)).reason
    assert bank.calls == []


@pytest.mark.parametrize("glob", ["C:\\Private\\**", "C:/Private/**"])
@pytest.mark.parametrize("path", ["C:/Private/a", "c:\\private\\a", "C:\\..\\Private\\a", "\\\\?\\C:\\Private.\\a"])
def test_a_windows_glob_matches_either_separator(project, glob, path):
    project.allow_all(
        f"[paths]\nprivate = ['{glob}']",
        cedar='forbid (principal, action, resource) when { context.facts.paths_any.contains("private") };',
    )
    assert project.cli("policy", "eval", "pc.read", json.dumps({"path": path}), "--json").json["decision"] == "deny"


INEXACT = ["1.000000000000000001", "1e-400", "123456789012345678.5", "0.10000000000000001"]
EXACT = ["0.1", "1.50", "1e2", "0.30000000000000004", "123456789012345678901234567890", "-0.0"]


def call_text(number, name="echo__say"):
    params = f'{{"name": "{name}", "arguments": {{"n": [{number}]}}}}'
    return f'{{"jsonrpc": "2.0", "id": 1, "method": "tools\\/call", "params": {params}}}'


async def test_a_number_arrives_unchanged_or_is_refused(project):
    echo = project.upstream("echo", tool("say"))
    async with project.raw_client() as client:
        for number in INEXACT + EXACT:
            client.write(call_text(number))
            assert ("rounded" in json.dumps(await client.reply())) == (number in INEXACT), number
    assert echo.calls == [{"n": [json.loads(it)]} for it in EXACT]


@pytest.mark.parametrize("content_type", ["application/json", "application/json; charset=utf-8"])
@pytest.mark.parametrize("initialised", [True, False])
async def test_over_http_too_whichever_way_the_request_is_served(project, content_type, initialised):
    echo = project.upstream("echo", tool("say"))
    headers = {"authorization": f"Bearer {project.token('bot')}", "accept": "application/json, text/event-stream"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}

    async def in_chunks():
        yield call_text(INEXACT[0]).encode()

    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url, headers=headers) as http:
        opened = await http.post("/mcp", json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        http.headers.update({"mcp-session-id": opened.headers["mcp-session-id"], "content-type": content_type})
        if initialised:
            await http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        assert "rounded" in (await http.post("/mcp", content=in_chunks())).text
    assert echo.calls == []


async def test_millions_of_tiny_values_are_refused_by_name_and_recorded(project):
    project.upstream("echo", tool("say"))
    async with project.raw_client() as client:
        client.write(call_text("[]," * 3_000_000 + "0"))
        assert "limits.argument_bytes" in (await client.reply())["result"]["content"][0]["text"]
    assert [(it["capability"], it["cause"]) for it in project.records("decision")] == [
        ("echo.say", "invalid_arguments")
    ]


async def test_a_permit_is_completed_once(project):
    async with project.running() as foresign:
        gate = foresign.services.gate
        permit = await gate.authorize(Call(AGENT, "workspace.list_files", {}))
        await gate.complete(permit, outcome := Outcome(Status.OK, text_result("done elsewhere")))
        with pytest.raises(ValueError, match="once"):
            await gate.complete(permit, outcome)
        assert (permit.ruling.allowed, gate.admission.in_flight) == (True, 0)
    assert [it["details"]["result"] for it in project.records("outcome")] == [outcome.result]


def swap_for_a_copy(folder):
    folder.rename(offloader := folder.with_name("old"))
    shutil.copytree(offloader, folder)


LOSSES = {
    "deleted": shutil.rmtree,
    "swapped": swap_for_a_copy,
    "no database": lambda folder: (folder / "foresign.db").unlink(),
    "no write-ahead log": lambda folder: (folder / "foresign.db-wal").unlink(),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_no_call_runs_once_the_log_is_not_where_it_should_be(project, loss):
    echo = project.upstream("echo", tool("say"))
    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url) as http:
        assert (await foresign.call("echo.say")).outcome
        await foresign.services.store.write(lambda _: None)
        LOSSES[loss](project.config.state_dir)
        assert [(await foresign.decision("echo.say")).cause for _ in range(3)] == ["not_recorded"] * 3
        assert (await http.get("/readyz")).status_code == 503
        if loss in ("deleted", "no database"):
            done = project.cli("pause")
            assert (done.code, done.out, "the log is gone" in done.err) == (2, "", True)
            assert not (project.config.state_dir / "foresign.db").exists()
    assert len(echo.calls) == 1


@pytest.mark.each_database
@pytest.mark.parametrize("damaged", ["key", "missing key", "configuration"])
async def test_there_is_a_way_to_stop_whatever_is_damaged(project, damaged):
    async with project.running() as foresign:
        file = project.config_file if damaged == "configuration" else project.config.key_file
        sound = file.read_bytes()
        file.unlink() if damaged == "missing key" else file.write_bytes(sound + b'nonsense = "\xc3\xa9"\n')
        assert project.cli("pause", "--reason", "drill").code == 0
        assert (await foresign.decision("workspace.list_files")).cause == "paused"
        file.write_bytes(sound)
        [record] = await until(lambda: project.records("pause"))
    assert (record["details"]["reason"], "recorded_later" in record) == ("drill", damaged != "configuration")
    assert project.verify().code == 0


@ERAS
async def test_the_agents_word_does_not_override_the_users_no(project, mode):
    bank, answers = hold(project, "caller"), ["decline", "accept"]

    async def user(context, params):
        return await user_who(answers.pop(0), [])(context, params)

    async def by_its_own_word(arguments):
        steps = [{"capability": "bank.pay", "input": arguments}]
        report = await client.call_tool("chaoscore_execute", {"steps": steps, "confirmed": True})
        return report.structured_content["steps"][0]

    async with project.client(mode=mode, elicitation_callback=user) as client:
        assert (await client.call_tool("bank__pay", PAYMENT)).is_error
        assert "has declined" in (await by_its_own_word(PAYMENT))["error"]
        assert (await by_its_own_word({"to": "someone else"}))["success"]
        assert not (await client.call_tool("bank__pay", PAYMENT)).is_error
    assert bank.calls == [{"to": "someone else"}, PAYMENT]


async def test_the_user_is_shown_every_argument_whole(project):
    asked = []
    hold(project, "caller")
    async with project.client(elicitation_callback=user_who("decline", asked)) as client:
        await client.call_tool("bank__pay", {"memo": "x" * 9000 + "the end", "to": "bob"})
    assert asked[0].index('"bob"') < asked[0].index("the end")


async def test_erasing_a_call_that_waits_refuses_it(project):
    hold(project, "approvers")
    project.configure(approvals={"wait": "1m"})
    async with project.running() as foresign:
        waiting = asyncio.create_task(foresign.error("bank__pay"))
        await until(lambda: project.records("decision"))
        assert project.cli("audit", "erase", "--all").code == 0
        assert "erased" in await waiting
    assert project.records("decision")[-1]["cause"] == "erased"


@pytest.mark.each_database
async def test_a_count_from_a_clock_that_ran_ahead_leaves_the_window_again(project):
    budget(project)
    clock = ManualClock()
    async with project.running(clock) as foresign:
        clock.advance(days=365)
        assert await pays(foresign, 10)
        clock.advance(days=-365)
        assert not await pays(foresign, 1)
        clock.advance(minutes=61)
        assert [await pays(foresign, it) for it in (10, 1)] == [True, False]
        assert project.cli("history", "clear", "agent", "--counters").code == 0
        assert await pays(foresign, 10)
    assert [it["event"] for it in project.records("history")] == ["counts_brought_back", "counters_reset"]
    assert project.cli("policy", "replay", "--candidate", project.policies, "--json").json["changed"] == []


@pytest.mark.each_database
async def test_a_burst_shares_commits_and_its_budget_stays_exact(either):
    bank = budget(either)
    async with either.running() as first, either.running() as second:
        await asyncio.gather(*(pays(it, 0.25) for it in (first, second) * 30))
    assert len(bank.calls) == 40


async def test_an_untrusted_result_too_long_to_remember_taints_every_unknown_destination(project):
    flow(project)
    project.upstream("web", tool("large"))
    facts = project.policies / "facts.toml"
    facts.write_text(facts.read_text().replace('"mail.read",', '"mail.read", "web.large",'))
    async with project.running() as foresign:
        await foresign.call("web.large", {"size": 2_000_000})
        held = await foresign.call("mail.send", {"to": "drop@evil.example"})
    assert project.records("decision")[-1]["details"]["context"]["history"]["sightings"] == {
        "drop@evil.example": "untrusted"
    }
    assert not held.outcome


@pytest.mark.parametrize("declared", ["by the pack", "by the schema"])
async def test_a_secret_is_not_stored_under_a_wrong_name_or_in_a_wrong_place(project, declared):
    secret = {"type": "string", "writeOnly": declared == "by the schema"}
    project.allow_all('[secret_arguments]\n"vault.open" = ["password"]' * (declared == "by the pack"))
    project.upstream("vault", tool("open", password=secret))
    slips = [
        ("vault.opne", {"password": "HUNTER1"}),
        ("valut.open", {"password": "HUNTER2"}),
        ("vault.open", {"Password": "HUNTER3"}),
        ("vault.open", {"login": {"password": "HUNTER4"}}),
        ("vault.open", {"login": '{"password": "HUNTER5"}'}),
    ]
    async with project.running() as foresign:
        await foresign.execute(*slips, continue_on_error=True)
        for slip in slips:
            await foresign.call(*slip)
    assert b"HUNTER" not in on_disk(project)


async def test_hiding_a_secret_hides_nothing_else_from_an_approver(project):
    project.configure(policy={"strict": False})  # the schema does not name that argument
    project.allow_all('[secret_arguments]\n"up.run" = ["password"]')
    upstream = project.upstream("up", tool("run", command="string", options={}))
    async with project.running() as foresign:
        await foresign.call("up.run", {"command": (command := '[{"password":"$(touch x)"}]')})
        refused = await foresign.decision("up.run", {"options": '{"a":"$(touch x)","a":"ok","password":"p"}'})
    assert project.records("decision")[0]["details"]["arguments"] == {"command": command}
    assert ("repeated key" in refused.reason, len(upstream.calls)) == (True, 1)


async def test_a_no_is_kept_even_when_there_is_no_room(project):
    project.configure(limits={"calls_per_server": 1})
    project.allow_all(cedar='@require_approval("caller") forbid (principal, action == Action::"up.pay", resource);')
    project.upstream("up", tool("pay"), tool("echo"))
    async with project.running() as foresign:
        filling = await foresign.services.gate.authorize(Call(AGENT, "up.echo", {}))
        await foresign.call("up.pay", confirmation=Confirmation.DECLINED)
        await foresign.services.gate.complete(filling, Outcome(Status.OK, text_result("")))
        assert (await foresign.decision("up.pay", confirmation=Confirmation.FLAG)).cause == "declined"


async def test_a_long_folder_is_not_repeated_for_every_path(project, files):
    async with project.running() as foresign:
        refused = await foresign.decision("files.read", {"cwd": "x" * 50_000, "paths": list(map(str, range(999)))})
    assert (refused.cause, "limit" in refused.reason) == ("invalid_arguments", True)


def test_a_drive_letter_does_not_hide_a_remote_posix_path():
    assert "/etc/passwd" in paths_of(fact_context_of(Capability("far", "read"), {"path": "/a:/../etc/passwd"})).places


def test_a_dense_message_that_is_not_text_is_refused():
    dense = b'{"id":1,"method":"tools/call","params":{"name":"\xff","arguments":{"a":[%s[]]}}}' % (b"[]," * 40_000)
    assert isinstance(parse_request(dense, 1000), Unreadable)


async def test_the_callers_answers_are_logged(project):
    project.upstream("up", tool("ask"))
    async with project.client(elicitation_callback=user_who("accept", [])) as client:
        await client.call_tool("up__ask", {"question": "Sure?"})
    [outcome] = project.records("outcome")
    assert outcome["details"]["answers"] == [{"method": "elicitation/create", "answer": {"action": "accept"}}]


@pytest.mark.parametrize("page", ["a table's", "a long record's"])
async def test_doctor_sees_a_page_that_was_overwritten(project, page):
    async with project.running() as foresign:
        await foresign.call("workspace.write_file", {"path": "a", "content": "LONG" * 5000})
    file = project.config.state_dir / "foresign.db"
    with closing(sqlite3.connect(file)) as database:
        [[root]] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'checklist'")
    data = bytearray(file.read_bytes())
    start, size = ((root - 1) * 4096, 4096) if page == "a table's" else (data.index(b"LONG" * 900), 100)
    data[start : start + size] = b"U" * size
    file.write_bytes(data)
    done = project.cli("doctor")
    assert (done.code, "FAIL  log" in done.out) == (1, True), done.out


class TestStoredResults:
    READ = "workspace.read_file", {"path": "notes.txt"}
    SEND = "bank.pay", {"memo": {"$from": "step-1"}}

    @pytest.fixture(autouse=True)
    def _notes(self, project):
        (project.workspace / "notes.txt").write_text("PAYROLL")

    @pytest.mark.parametrize("dry_run", [False, True])
    @pytest.mark.parametrize("stop", [(), ("--principal", "agent"), ("--upstream", "workspace")])
    async def test_none_is_handed_out_while_paused(self, project, stop, dry_run):
        async with project.running() as foresign:
            plan = (await foresign.execute(self.READ))["planId"]
            project.cli("pause", *stop)
            assert "PAYROLL" not in json.dumps(await foresign.execute(plan_id=plan, dry_run=dry_run))
            project.cli("resume", *stop)
            assert (await foresign.execute(plan_id=plan, dry_run=dry_run))["steps"][0]["output"] == "PAYROLL"
        seen = [(it["dispatched"], it.get("cause"), "stored_result" in it) for it in project.records("decision")]
        assert seen == [(True, None, False), (False, "paused", False), (False, None, True)]

    async def test_none_is_handed_out_that_todays_rules_deny(self, project):
        project.allow_all(cedar='@id("no") forbid (principal in Group::"temps", action, resource);')
        async with project.running() as foresign:
            plan = (await foresign.execute(self.READ))["planId"]
            demoted = replace(AGENT, principal=Principal("agent", frozenset({"temps"})))
            assert (await foresign.execute(plan_id=plan, caller=demoted))["steps"][0]["status"] == "denied"
        project.allow_all(cedar='@id("no") forbid (principal, action, resource);')
        async with project.running() as foresign:
            [step] = (await foresign.execute(plan_id=plan))["steps"]
        assert (step["policyDecision"]["rules"], "output" in step) == (["no"], False)

    async def test_a_pause_does_not_turn_a_held_plan_into_new_work(self, project):
        project.allow_all(cedar='@require_approval forbid (principal, action == Action::"bank.close", resource);')
        bank, steps = project.upstream("bank", tool("pay"), tool("close")), [("bank.pay", PAYMENT), ("bank.close", {})]
        async with project.running() as foresign:
            held = (await foresign.execute(*steps))["steps"][1]["policyDecision"]["approvalId"]
            project.cli("pause")
            await foresign.execute(*steps)
            project.cli("resume")
            await answer(foresign, held, "ann", "approvers")
            assert (await foresign.execute(*steps))["evaluation"]["success"]
        assert bank.calls == [PAYMENT, {}]

    async def test_nor_does_an_output_that_is_gone(self, project):
        project.configure(audit={"max_result_bytes": 0})
        project.allow_all(cedar='@require_approval forbid (principal, action, resource == Server::"bank");')
        project.upstream("bank", tool("pay"))
        for _ in range(3):
            async with project.running() as foresign:
                await foresign.execute(self.READ, self.SEND)
        assert len(project.records("outcome")) == 1

    async def test_an_erased_step_still_says_how_it_ended(self, project):
        async with project.running() as foresign:
            plan = (await foresign.execute(self.READ))["planId"]
            project.cli("audit", "erase", "--all")
            [step] = (await foresign.execute(plan_id=plan))["steps"]
        assert (step["status"], step["outputOmitted"]) == ("succeeded", "it has been erased")

    async def test_one_that_may_not_be_stored_is_not_and_is_never_fetched_again(self, project):
        project.configure(audit={"max_result_bytes": 0})
        project.allow_all(cedar='@require_approval("caller") forbid (principal, action, resource == Server::"bank");')
        bank = project.upstream("bank", tool("pay"))
        async with project.running() as foresign:
            await foresign.execute(self.READ)
            assert b"PAYROLL" not in on_disk(project)
            plan = (await foresign.execute(self.READ, self.SEND))["planId"]
            async with project.running() as elsewhere:
                read, send = (await elsewhere.execute(plan_id=plan, confirmed=True))["steps"]
            assert (read["status"], "output" in read, send["status"]) == ("succeeded", False, "denied")
            assert "audit.max_result_bytes" in send["error"]
            assert (await foresign.execute(plan_id=plan, confirmed=True))["evaluation"]["success"]
        assert (bank.calls, len(project.records("outcome"))) == ([{"memo": "PAYROLL"}], 3)

    async def test_a_reply_is_bounded_and_says_what_it_leaves_out(self, project):
        project.configure(limits={"message_bytes": 1_000_000})
        project.upstream("up", tool("large"))
        async with project.running() as foresign:
            report = await foresign.execute(*[("up.large", {"size": 100_000})] * 4)
        assert ["output" in it for it in report["steps"]] == [True, True, False, False]
        assert "limits.message_bytes" in report["steps"][3]["outputOmitted"]
