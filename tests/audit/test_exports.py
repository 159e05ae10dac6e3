"""Filters and formats."""

import asyncio
import csv
import json
import os
import subprocess
import sys
from dataclasses import replace

import jsonschema_rs
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from foresign.evidence.exports import export as exporting
from foresign.model.principal import Principal
from tests.gate.test_approvals import answer
from tests.rig import AGENT, FORESIGN, ManualClock, Project, cli, tool, until
from tests.store.test_log import run_sql

FORMULA = replace(AGENT, principal=Principal("=1+1"))


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A log with a little of everything. The first call is two days before the rest."""
    project, clock = Project(tmp_path_factory.mktemp("busy")), ManualClock()
    project.use_pack()
    project.upstream("bank", tool("die"))
    clock.advance(days=-2)

    async def make_calls():
        async with project.running(clock) as foresign:
            await foresign.call("workspace.read_file", {"path": "early"})
            clock.advance(days=2)
            await foresign.call("workspace.read_file", {"path": "<script>é;=2\x1b\n/.env"}, FORMULA)
            await answer(foresign, (await foresign.call("bank.die")).ruling.approval_id, "ann", "approvers")
            await foresign.call("bank.die")
            await foresign.call("workspace.list_files", dry_run=True)
            foresign.services.incidents.report("authentication", "the token is not known")

    asyncio.run(make_calls())
    for command in (
        ["pause"],
        ["resume"],
        ["audit", "rotate-key"],
        ["token", "create", "bot"],
        ["history", "clear", "agent"],
    ):
        project.cli(*command)
    return project


def exported(project, *options):
    assert (done := project.cli("audit", "export", "-o", project.root / "out", *options)).code == 0, done.err
    return (project.root / "out").read_bytes().decode()


@pytest.mark.parametrize(
    ("options", "disclosed"),
    [
        (("--until", "1d"), ["decision", "outcome"]),
        (("--since", "1d", "--principal", "=1+1"), ["decision", "export"]),
        (("--capability", "bank.*"), ["decision", "decision", "outcome", "export"]),
        (("--decision", "allow", "--until", "1d"), ["decision", "outcome"]),
        (("--no-details",), []),
    ],
)
def test_a_filtered_export_has_every_record_and_only_the_selections_details(busy, options, disclosed):
    records = [json.loads(line) for line in exported(busy, *options).splitlines()[1:-1]]
    kinds = [json.loads(it["body"])["type"] for it in records if it["details"]]
    assert [kind for kind in kinds if kind not in ("policy", "tool")] == disclosed
    assert (len(records), json.loads(records[-1]["body"])["type"]) == (len(busy.records()), "export")
    assert cli("audit", "verify", busy.root / "out", "--key", busy.cli("audit", "key").out).code == 0


@pytest.mark.parametrize("options", [("--since", "soon"), ("--decision", "denied"), ("--format", "xml"), ("--follow",)])
def test_a_bad_option_leaves_no_file(busy, options):
    assert busy.cli("audit", "export", "-o", busy.root / "never", *options).code == 2
    assert not [file for file in busy.root.iterdir() if "never" in file.name or "partial" in file.name]


def test_a_failed_export_keeps_the_earlier_file(busy, monkeypatch):
    def half(*_):
        yield "half"
        raise OSError(28, "No space left on device")

    before = exported(busy)
    monkeypatch.setitem(exporting.FORMATS, "jsonl", half)
    assert "No space" in busy.cli("audit", "export", "-o", busy.root / "out").err
    assert (busy.root / "out").read_text() == before


@pytest.mark.each_database
async def test_an_export_is_consistent_while_the_server_writes(project):
    async with project.running() as foresign:
        verifying = asyncio.get_running_loop().run_in_executor(None, lambda: [project.verify().code for _ in range(3)])
        while not verifying.done():
            await foresign.call("workspace.list_files")
    assert await verifying == [0, 0, 0]


def test_in_a_spreadsheet_an_agents_text_stays_text(busy):
    text = exported(busy, "--format", "csv", "--decision", "deny")
    [row] = csv.DictReader(text.removeprefix("\ufeff").splitlines())
    assert (text[0], row["principal"], row["rules"]) == ("\ufeff", "'=1+1", "no-secrets")
    assert json.loads(row["arguments"]) == {"path": "<script>é;=2\x1b\n/.env"}
    assert ";=" not in text


def test_every_record_is_a_valid_ocsf_event(busy):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.8.0")).get_class_schema(
        "api_activity", ["security_control", "ai_operation"]
    )
    validator = jsonschema_rs.validator_for(schema, offline=True)
    events = [json.loads(line) for line in exported(busy, "--format", "ocsf").splitlines()]
    assert [str(error) for event in events for error in validator.iter_errors(event)] == []
    assert len({event["activity_name"] for event in events}) >= 10
    verdicts = [event["disposition"] for event in events if event["activity_name"] == "decision"]
    assert verdicts == ["Allowed", "Blocked", "Delayed", "Approved", "Logged"]


def test_the_report_answers_a_reviewers_questions_and_loads_nothing(busy):
    page = exported(busy, "--format", "html", "--since", "1d")
    for answer_to in (
        "approved by ann",
        'Unknown outcomes <span class="quiet">1<',
        "In force at the start",
        "&lt;script&gt;",
    ):
        assert answer_to in page
    assert busy.cli("audit", "checkpoint").out in page
    assert not any(markup in page for markup in ("<script", "src=", "href=", "early"))


async def test_following_resumes_after_a_kill_with_no_gap_and_no_repeat(project):
    output, cursor = project.root / "events.jsonl", project.root / "events.jsonl.cursor"
    command = FORESIGN, "audit", "export", "--format", "ocsf", "--follow", "-o", output, "-c", project.config_file
    async with project.running() as foresign:
        for _ in range(2):
            record = (await foresign.call("no.such")).ruling.record
            with subprocess.Popen(command) as follower:
                try:
                    await until(lambda at=record: cursor.exists() and json.loads(cursor.read_text())["next"] > at)
                finally:
                    follower.kill()
            sequence = [json.loads(line)["metadata"]["sequence"] for line in output.read_text().splitlines()]
            with output.open("a") as file:
                file.write('{"half a line')
    assert sequence == list(range(record + 2))


async def test_the_report_notices_a_denial_that_was_hidden_from_its_queries(project):
    async with project.running() as foresign:
        await foresign.call("no.such")
    run_sql(project, "UPDATE record SET decision = 'allow' WHERE decision = 'deny'")
    assert "does not verify" in exported(project, "--format", "html")


@pytest.mark.parametrize("option", ["--principal", "--capability", "--path", "--approver"])
def test_no_typed_filter_stays_in_a_body(project, option):
    assert project.cli("audit", "export", option, "Jane Doe", "-o", project.root / "out").code == 0
    assert "Jane" in str(record := project.records("export")[0])
    assert project.cli("audit", "erase", "--record", record["index"]).code == 0
    assert "Jane" not in str(project.records())


KILLED_WHILE_WRITING = """
import os, pathlib, sys
from foresign.support.files import replacing
if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
with replacing(pathlib.Path(sys.argv[1])) as file:
    print("new", file=file, flush=True)
    if sys.argv[3:]:
        os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nameless"] * hasattr(os, "O_TMPFILE") + ["named"])
def test_a_killed_export_leaves_nothing_behind(tmp_path, kind):
    (file := tmp_path / "out").write_text("old")
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, file, kind]
    assert subprocess.run([*command, "and die"]).returncode == -9
    assert (file.read_text(), len(list(tmp_path.iterdir()))) == ("old", 1 if kind == "nameless" else 2)
    subprocess.run(command, check=True)
    assert (file.read_text(), list(tmp_path.iterdir()), file.stat().st_mode & 0o777) == ("new\n", [file], 0o600)
