"""With no settings, every way in gives one answer about a pack."""

import pytest

from tests.hooks.events import Hook
from tests.rig import tool, until

MISSPELT = {
    "cedar": '@id("no") forbid (principal, action == Action::"workspace.readfile", resource);',
    "rego": 'deny contains "no" if input.capability.name == "workspace.readfile"',
}
NO_DELETES = {
    "cedar": '@id("no") forbid (principal, action == Action::"workspace.delete_file", resource);',
    "rego": 'deny contains "no" if input.capability.name == "workspace.delete_file"',
}
DELETE = "- {name: no deletes, capability: workspace.delete_file, arguments: {path: a}, expect: deny}"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_rule_that_is_off_is_refused_by_the_server_and_the_workbench(either):
    either.allow_all(**MISSPELT)
    either.cases(DELETE)
    for command in "serve", "doctor", "policy check", "policy test", "policy eval workspace.list_files":
        done = either.cli(*command.split())
        assert (done.code > 0, "did you mean 'workspace.read_file'" in done.out + done.err) == (True, True), command


async def test_a_candidate_or_shadow_with_a_rule_that_is_off_is_refused(project):
    (candidate := project.root / "candidate").mkdir()
    (candidate / "rules.cedar").write_text(MISSPELT["cedar"])
    project.configure(policy={"shadow_dir": candidate})
    async with project.running() as foresign:
        assert (await foresign.call("workspace.list_files")).outcome
    for command in ["replay", "--candidate", candidate], ["compare", "--candidate", candidate], ["shadow"]:
        done = project.cli("policy", *command)
        assert "did you mean 'workspace.read_file'" in done.out + done.err, command


def test_the_workbench_still_tries_a_server_that_is_made_up(either):
    either.allow_all(
        **{language: text.replace("workspace.readfile", "bank.pay") for language, text in MISSPELT.items()}
    )
    assert either.cli("policy", "eval", "bank.pay", "--json").json["rules"] == ["no"]


@pytest.mark.slow
@pytest.mark.parametrize("is_up", [True, False])
def test_a_hook_refuses_what_the_server_refuses_whatever_its_upstreams(project, is_up):
    project.use_pack("coding")
    project.upstream("files", tool("read"), **({} if is_up else {"command": "/no/such/server"}))
    edit(project.policies / "cedar/coding.cedar", 'contains("secret")', 'contains("secrett")')
    hook = Hook(project.root, "--config", project.config_file)
    try:
        assert "did you mean 'secret'" in project.cli("serve").err
        assert "did you mean 'secret'" in hook.output("claude", "cat .env", project.root)
        assert hook.verdict("claude", "ls", project.workspace) == "deny"
    finally:
        project.cli("hooks", "stop")


@pytest.mark.slow
def test_a_hook_learns_the_tools_that_its_pack_names_without_a_server(project):
    project.upstream("files", tool("read"))
    project.allow_all('[tags]\nread = ["files.read"]')
    try:
        assert Hook(project.root, "--config", project.config_file).verdict("claude", "ls", project.workspace) == "allow"
    finally:
        project.cli("hooks", "stop")
    assert "files.read" in [record["capability"] for record in project.records("tool")]


async def test_a_file_that_lacks_its_last_rule_is_refused_until_its_case_goes_too(either):
    either.allow_all(**NO_DELETES)
    either.cases(DELETE)
    async with either.running() as foresign:
        edit(either.policies / f"rules.{either.language}", NO_DELETES[either.language], "")
        [refusal] = await until(lambda: either.records("policy_refused"))
        assert "'no deletes' expects deny, and gets allow" in refusal["details"]["problem"]
        assert (await foresign.decision("workspace.delete_file", {"path": "a"})).effect == "deny"
        assert "'no deletes'" in either.cli("serve").err
        either.cases(DELETE.replace("deny", "allow"))
        await until(lambda: len(either.records("policy")) == 2)


@pytest.mark.parametrize(
    ("expected", "finding"),
    [
        ("expect: deny", "expects deny, and gets require_approval"),
        ("expect: require_approval, rules: [ask, gone]", "is no longer held by gone"),
        ("expect: require_approval, redact: [card]", "gets no mask for card"),
        ("expect: require_approval, rules: [renamed]", "0 errors"),
        ("expect: allow", "0 errors"),
    ],
)
def test_only_a_case_that_gets_through_more_easily_is_an_error(project, expected, finding):
    project.allow_all(cedar='@id("ask") @require_approval forbid (principal, action, resource);')
    project.cases(DELETE.replace("expect: deny", expected))
    assert finding in project.cli("policy", "check").out


async def test_an_upstream_that_was_down_is_not_let_past_a_rule_that_is_off(rego):
    bank = rego.upstream("bank", tool("pay", ["amount"], amount="integer"))
    bank.file.rename(away := bank.file.with_suffix(".away"))
    rego.allow_all(
        '[tags]\npayment = ["*.pay"]', rego='deny if { "payment" in input.capability.tags; input.arguments.amont > 5 }'
    )
    async with rego.running() as foresign:
        away.rename(bank.file)

        async def reason():
            return "did you mean 'amount'" in (await foresign.decision("bank.pay", {"amount": 9})).reason

        await until(reason)
    assert bank.calls == []


@pytest.mark.parametrize("rule", ['redact contains "x"', 'redact := {"ssn"}\ndeny if "ssn" in redact'])
def test_a_rego_redact_rule_without_classes_is_an_error_even_unchecked(rego, rule):
    rego.configure(policy={"strict": False})
    rego.allow_all(rego=rule)
    assert "if it is a helper, rename it" in rego.cli("serve").err
