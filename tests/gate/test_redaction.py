"""Masks in all that a caller gets, and in all that is stored."""

import json

import pytest

from foresign.errors import ProtocolError
from foresign.facts.sensitive.scanner import Scanner
from foresign.model.call import Call, Channel, Outcome, Status
from tests.audit.test_erasure import on_disk
from tests.gate.test_approvals import answer
from tests.rig import AGENT, cli, tool, until
from tests.sensitive.samples import token
from tests.server.test_real_servers import real_server
from tests.workbench.test_replay import candidate, replay

TOKEN, MASK = token(), "[redacted:credential]"
RULE = {
    "cedar": '@id("mask") @redact("credential, email") forbid (principal, action, resource);',
    "rego": 'redact contains {"id": "mask", "classes": ["credential", "email"]} if true',
}


def text(value):
    return {"content": [{"type": "text", "text": value}]}


class Listener(Channel):
    wants_progress = True

    def __init__(self):
        self.heard = []

    async def progress(self, progress, total, message):
        self.heard.append(message)

    async def log(self, params):
        self.heard.append(params["data"])

    async def ask(self, questions):
        self.heard += [it["params"]["message"] for it in questions.values()]
        return {key: {"action": "decline"} for key in questions}


@pytest.mark.parametrize("engine", ["cedar", "rego"])
@pytest.mark.slow
async def test_a_token_in_a_real_file_reaches_neither_the_client_nor_the_state_folder(project, engine):
    (served := project.root / "served").mkdir()
    (served / "app.toml").write_text(before := f'name = "app"\ntoken = "{TOKEN}"\n')
    (listed := project.root / "mcp.json").write_text(
        json.dumps({"mcpServers": {"files": real_server("filesystem", served)}})
    )
    folder, opa = project.root / "new", project.settings["policy"]["opa_binary"]
    assert cli("init", folder, "--pack", "coding", "--engine", engine, "--from", listed, "--accept-tags").code == 0
    project.folder, project.config_file = folder, folder / "foresign.toml"
    project.config_file.write_text(f'policy.opa_binary = "{opa}"\n{project.config_file.read_text()}')
    async with project.client() as client:
        read = await client.call_tool("files__read_text_file", {"path": "app.toml"})
        assert read.content[0].text == read.structured_content["content"] == before.replace(TOKEN, MASK)
        back = await client.call_tool("files__write_file", {"path": "app.toml", "content": read.content[0].text})
        assert "would overwrite the real secret" in back.content[0].text
        assert not (await client.call_tool("files__write_file", {"path": "copy.txt", "content": TOKEN})).is_error
    assert ((served / "app.toml").read_text(), (served / "copy.txt").read_text()) == (before, TOKEN)
    assert (TOKEN.encode() in on_disk(project), project.verify().code) == (False, 0)
    decision, outcome = project.records("decision")[0], project.records("outcome")[0]
    assert (decision["redact"], outcome["redacted"]) == (["mask-credentials"], {"credential": 2})


async def test_every_part_of_a_result_is_masked_but_encoded_data(either):
    def result(secret):
        blocks = [
            {"type": "resource", "resource": {"uri": f"file:///{secret}", "text": secret}},
            {"type": "resource_link", "uri": "file:///a", "name": secret},
            {"type": "image", "mimeType": "image/png", "data": TOKEN},
        ]
        return {"content": blocks, "structuredContent": {"type": [{secret: secret}]}, "_meta": {"a": secret}}

    either.allow_all(**RULE)
    either.upstream("up", tool("get"), script={"results": {"get": result(TOKEN)}})
    async with either.running() as foresign:
        assert await foresign.tool("up__get") == result(MASK)
    assert either.records("outcome")[0]["details"]["result"] == result(MASK)


async def test_a_redact_rule_allows_nothing(either):
    either.policy(cedar=RULE["cedar"], rego="package foresign\n" + RULE["rego"])
    async with either.running() as foresign:
        assert (await foresign.decision("workspace.list_files")).cause == "no_allow_rule"


async def test_what_an_upstream_says_meanwhile_and_its_errors_are_masked(project):
    project.allow_all(**RULE)
    project.upstream("up", tool("chatter"), tool("ask"))
    async with project.running() as foresign:
        gate, listener = foresign.services.gate, Listener()
        await gate.submit(Call(AGENT, "up.chatter", {"text": TOKEN}), listener)
        await gate.submit(Call(AGENT, "up.ask", {"question": TOKEN}), listener)
        permit = await gate.authorize(Call(AGENT, "up.ask", {}))
        failed = await gate.complete(permit, Outcome.of(ProtocolError(-1, f"bad {TOKEN}", {"key": TOKEN})))
    assert listener.heard == [MASK] * 3
    assert (failed.error.message, failed.error.data, TOKEN in str(failed.result)) == (
        f"bad {MASK}",
        {"key": MASK},
        False,
    )


async def test_resources_and_prompts_are_masked(project):
    project.allow_all(
        "[detectors]\nword = ['Paris', 'Plaintext|plaintext']",
        cedar='@redact("word") forbid (principal, action, resource);',
    )
    project.configure(upstreams={"all": real_server("everything", "stdio")})
    async with project.client() as client:
        resource = await client.read_resource("demo://resource/dynamic/text/1")
        prompt = await client.get_prompt("all__args-prompt", {"city": "Paris"})
    assert ("[redacted:word]" in resource.contents[0].text, "[redacted:word]" in prompt.messages[0].content.text) == (
        True,
        True,
    )


async def test_a_later_step_sees_the_mask_and_a_new_rule_covers_a_stored_result(project):
    project.configure(audit={"redact": []})
    (project.workspace / "a").write_text(TOKEN)
    upstream, steps = project.upstream("up", tool("echo")), [("workspace.read_file", {"path": "a"})]
    async with project.running() as foresign:
        plan = (await foresign.execute(*steps))["planId"]
    project.allow_all(**RULE)
    async with project.running() as foresign:
        assert (await foresign.execute(plan_id=plan))["steps"][0]["output"] == MASK
        await foresign.execute(*steps, ("up.echo", {"text": {"$from": "step-1"}}))
    assert upstream.calls == [{"text": MASK}]


@pytest.mark.parametrize("field", [{"type": "string", "format": "email"}, {"type": "string", "pattern": "@"}])
async def test_a_result_that_its_masks_would_make_invalid_is_withheld(project, field):
    project.allow_all(**RULE)
    project.upstream("up", tool("echo") | {"outputSchema": {"type": "object", "properties": {"to": field}}})
    async with project.running() as foresign:
        said = await foresign.error("up__echo", to="ann@example.com")
        assert (await foresign.report("up__echo", other="ann@example.com")) == {"other": "[redacted:email]"}
    assert ("ran and succeeded" in said, "output schema" in said, "ann@" in said) == (True, True, False)
    assert [(it["status"], it.get("withheld")) for it in project.records("outcome")] == [("ok", True), ("ok", None)]


async def test_a_result_that_cannot_be_scanned_is_withheld_and_no_step_builds_on_it(project, monkeypatch):
    project.configure(audit={"redact": []})
    project.allow_all(**RULE)
    upstream = project.upstream("up", tool("get"), tool("echo"), script={"results": {"get": text(TOKEN)}})
    async with project.running() as foresign:
        monkeypatch.setattr(Scanner, "_finds_in", lambda *_, **__: 1 / 0)
        report = await foresign.execute(("up.get", {}), ("up.echo", {"text": {"$from": "step-1"}}))
    assert ([it["status"] for it in report["steps"]], len(upstream.calls)) == (["failed", "skipped"], 1)
    assert (project.records("outcome")[0]["status"], TOKEN.encode() in on_disk(project)) == ("ok", False)


async def test_a_large_result_is_scanned_to_its_end(project):
    project.allow_all(**RULE)
    project.upstream("up", tool("get"), script={"results": {"get": text("word " * 2_000_000 + TOKEN)}})
    async with project.running() as foresign:
        assert (await foresign.tool("up__get"))["content"][0]["text"].endswith(f"word {MASK}")


async def test_the_stored_copy_is_masked_everywhere_and_never_stands_in_for_the_value(project):
    project.configure(audit={"redact": ["credential"]})
    project.allow_all(cedar='@require_approval forbid (principal, action == Action::"up.pay", resource);')
    upstream, given = project.upstream("up", tool("echo"), tool("pay")), {"path": f"/a/{TOKEN}"}
    (project.workspace / "a").write_text(TOKEN)
    async with project.running() as foresign:
        assert await foresign.report("up__echo", **given) == given
        held = (await foresign.call("up.pay", given)).ruling.approval_id
        assert MASK in project.cli("approvals", "show", held).out
        await answer(foresign, held, "ann", "approvers")
        for other in token(seed=1), MASK:
            assert not (await foresign.call("up.pay", {"path": f"/a/{other}"})).outcome
        assert (await foresign.call("up.pay", given)).outcome.status is Status.OK
        steps = ("workspace.read_file", {"path": "a"}), ("up.pay", {"key": {"$from": "step-1"}})
        plan = (await foresign.execute(*steps))["planId"]
        await foresign.execute(("up.echo", given), (TOKEN, {}), continue_on_error=True)
        await foresign.error(TOKEN)
        await foresign.report("create_plan", title=TOKEN, items=[{"label": "a", "completionCriteria": "b"}])
    async with project.running() as foresign:
        assert (await foresign.execute(plan_id=plan))["steps"][1]["status"] == "denied"
    assert (upstream.calls, TOKEN.encode() in on_disk(project), project.verify().code) == ([given] * 3, False, 0)
    assert "secret" in replay(project, project.policies).out


@pytest.mark.parametrize("pack", ["flow", "coding"])
async def test_a_shipped_pack_keeps_a_credential_from_leaving(either, pack):
    either.use_pack(pack)
    facts = either.policies / "facts.toml"
    facts.write_text(facts.read_text().replace("\noutbound = [", '\noutbound = ["up.post",'))
    either.upstream("up", tool("post"))
    async with either.running() as foresign:
        decisions = [await foresign.decision("up.post", {"url": f"https://github.com/?q={it}"}) for it in ("a", TOKEN)]
    assert [(it.effect, "no-secrets-out" in it.rules) for it in decisions] == [("allow", False), ("deny", True)]


@pytest.mark.parametrize(
    ("facts", "change", "said"),
    [
        ("", ("email", "emial"), "did you mean 'email'"),
        ("\n[detectors]\nok = ['a']\nticket = ['(?<=a)b']", ("", ""), "facts.toml:4"),
        ("[detectors]\nticket = ['a*']", ("", ""), "matches empty text"),
    ],
)
def test_check_names_a_slip(either, facts, change, said):
    either.allow_all(facts, **{language: rule.replace(*change) for language, rule in RULE.items()})
    done = either.cli("policy", "check")
    assert (done.code, said in done.out) == (1, True), done.out


async def test_a_class_that_there_is_not_lets_nothing_through(rego):
    rego.allow_all(rego='redact contains {"classes": [input.arguments.path]}')
    async with rego.running() as foresign:
        assert (await foresign.decision("workspace.list_files", {"path": "."})).cause == "policy_error"
    rego.configure(audit={"redact": ["credentials"]})
    assert "did you mean 'credential'" in rego.cli("doctor").out


async def test_replay_calls_less_masking_a_loosening(either):
    either.allow_all(**RULE)
    async with either.running() as foresign:
        await foresign.call("workspace.list_files")
        await until(lambda: either.records("outcome"))
    done = replay(either, candidate(either), "--fail-on-loosening")
    assert ([it["kind"] for it in done.json["changed"]], done.code) == (["less_masked"], 1)
