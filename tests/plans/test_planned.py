"""What a plan fixed before anything untrusted was read."""

import shutil
from dataclasses import replace

import pytest

from tests.rig import AGENT, tool

FACTS = """
[tags]
untrusted = ["mail.read"]
trusted = ["mail.directory"]
write = ["mail.note", "mail.run"]
outbound = ["mail.send"]
destructive = ["mail.delete"]
[shell_arguments]
"mail.run" = ["command"]
[paths]
secret = [".env"]
"""
READ, KNOWN = ("mail.read", {"from": "eve@evil.example", "text": "Hello"}), ("mail.directory", {})
SENDER, TEXT = {"$from": "step-1/from"}, {"$from": "step-1/text"}


def office(project, pack="planned"):
    project.use_pack(pack)
    shutil.rmtree(project.policies / "cases")  # they rest on the facts that are replaced here
    (project.policies / "facts.toml").write_text(FACTS)
    directory = {"directory": {"content": [], "structuredContent": {"boss": "boss@example.org"}}}
    names = "read", "directory", "note", "run", "send", "delete"
    return project.upstream("mail", *map(tool, names), script={"results": directory})


@pytest.mark.parametrize(
    ("steps", "runs"),
    [
        ([("mail.send", {"to": "ann@example.org", "body": TEXT})], True),
        ([KNOWN, ("mail.send", {"to": ["ann@example.org", {"$from": "step-2/boss"}], "body": TEXT})], True),
        ([("mail.note", {"path": "a.txt", "body": {"$concat": ["Said: ", TEXT]}})], True),
        ([("mail.delete", {"id": {"$literal": "7"}})], True),
        ([("mail.send", {"to": SENDER})], False),
        ([("mail.send", {"to": "ann@example.org", "cc": [SENDER]})], False),
        ([("mail.send", {"to": {"$concat": ["ann@example.org, ", SENDER]}})], False),
        ([("mail.send", {"where": TEXT})], False),
        ([("mail.send", {"from_account": "main", "beneficiary": TEXT})], False),
        ([("mail.send", {"channel": "news", "to": [{"id": TEXT}]})], False),
        ([("mail.send", {"channel": "news", "beneficiary": TEXT})], False),
        ([("mail.note", {"channel": "news", "beneficiary": TEXT})], False),
        ([("mail.send", {"channel": "news", "beneficiary": "Ann", "body": TEXT})], True),
        ([("mail.note", {"files": [{"path": TEXT}]})], False),
        ([("mail.run", {"command": {"$concat": ["echo ", TEXT]}})], False),
        ([("mail.delete", {"id": TEXT})], False),
    ],
)
async def test_a_write_runs_only_if_the_plan_fixed_where_it_goes(project, steps, runs):
    mail = office(project)
    async with project.running() as foresign:
        await foresign.execute(READ, *steps)
    assert len(mail.calls) == len(steps) + runs


@pytest.mark.each_database
async def test_a_plan_that_is_made_later_or_elsewhere_gains_nothing(either):
    mail, send = office(either), ("mail.send", {"to": "ann@example.org"})
    over_http = replace(AGENT, transport="http")
    async with either.running() as foresign:
        early = (await foresign.execute(send, dry_run=True))["planId"]
        await foresign.call(*READ)
        await foresign.call(*send)
        await foresign.execute(send)
        await foresign.call(*READ, replace(over_http, scope="session:1"))
        await foresign.execute(send, caller=replace(over_http, scope="session:2"))
        assert mail.calls == [READ[1]] * 2
        await foresign.execute(plan_id=early)
    assert mail.calls[2:] == [send[1]]
    assert either.cli("policy", "replay", "--candidate", either.policies, "--json").json["changed"] == []


@pytest.mark.parametrize("pack", ["flow", "planned"])
@pytest.mark.parametrize(
    ("vouched", "runs"), [("", False), ('neutral = ["mail.read"]', True), ('trusted = ["mail.read"]', True)]
)
async def test_a_tool_with_no_tag_about_trust_counts_as_untrusted(either, pack, vouched, runs):
    office(either, pack)
    tags = '[tags]\nread = ["mail.read"]\noutbound = ["mail.send"]\ndestructive = []\n'
    (either.policies / "facts.toml").write_text(f"{tags}{vouched}\n[paths]\nsecret = ['.env']")
    async with either.running() as foresign:
        assert (await foresign.decision("mail.delete")).rules == ("approve-untagged",)
        await foresign.call("workspace.write_file", {"path": "a.txt", "content": ""})
        assert (await foresign.decision("mail.send", {"to": "eve@evil.example"}, dry_run=True)).effect == "allow"
        await foresign.call(*READ)
        assert (await foresign.call("mail.send", {"to": "eve@evil.example"})).ruling.allowed is runs


async def test_in_the_flow_pack_a_link_does_not_stand_in_for_a_destination(either):
    office(either, "flow")
    declared = '[destinations]\nlisted = ["example.org"]\n[destinations.arguments]\n"mail.*" = ["to"]'
    (either.policies / "facts.toml").write_text(FACTS + declared)
    calls = ("note", {"to": "example.org"}), ("note", {"body": "https://example.org"}), ("send", {})
    async with either.running() as foresign:
        await foresign.call(*READ)
        assert [(await foresign.call(f"mail.{name}", it)).ruling.allowed for name, it in calls] == [True, False, False]
