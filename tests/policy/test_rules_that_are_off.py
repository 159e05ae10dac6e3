"""A slip that would switch a rule off is named, and never passed over."""

import json

import pytest

from foresign.errors import FileError
from foresign.policy.source import read_source
from tests.rig import tool, until


def check(project, *options):
    catalogue = project.catalogue(bank=[tool("pay", ["amount"], amount="number"), tool("tip", ["sum"], sum={})])
    return project.cli("policy", "check", "--catalogue", catalogue, *options)


@pytest.mark.parametrize(
    ("data", "condition"),
    [
        ('limit = "1500"', 'input.capability.tool == "pay"; input.arguments.amount > input.data.limit'),
        ('limit = "1500"', 'input.capability.tool == "tip"; input.data.limit < input.arguments.sum'),
        ('limit = "many"', 'input.capability.tool == "pay"; input.arguments.amount == input.data.limit'),
        ('limits = {agent = "5"}', "input.time.hour > input.data.limits[input.principal.id]"),
    ],
)
def test_a_number_compared_with_text_from_the_facts_file(rego, data, condition):
    rego.allow_all(f"[data]\n{data}", rego=f"deny if {{ {condition} }}")
    assert (check(rego).code, "data.limit" in check(rego).out) == (1, True)
    rego.allow_all("[data]\nlimit = 1500\nlimits = {agent = 5}", rego=f"deny if {{ {condition} }}")
    assert check(rego, "--strict").code == 0, check(rego).out


@pytest.mark.parametrize(
    ("rules", "name", "code"),
    [
        ('decision := {"decision": "deny"} if input.principal.id == "x"', "decision", 1),
        ('risky if input.principal.id == "x"\nreport if risky', "risky", 0),
        ("large if input.time.hour > 5\ndeny if input.principal.claims.large", "large", 0),
    ],
)
def test_a_rego_rule_that_nothing_uses(rego, rules, name, code):
    rego.allow_all(rego=rules)
    assert (check(rego).code, check(rego, "--strict").code) == (code, 1)
    assert f"nothing uses the rule {name!r}" in check(rego).out


def test_a_library_that_is_used_is_no_such_rule(rego):
    rego.allow_all(rego="deny if data.lib.late\n")
    (rego.policies / "lib.rego").write_text("package lib\n\nlate if input.time.hour > 20\n\nspare := 1\n")
    assert check(rego, "--strict").code == 0, check(rego).out


@pytest.mark.parametrize(
    ("language", "rule", "name", "content"),
    [
        ("cedar", "", "entities.json", [{"uid": {"type": "Agent", "id": "a"}, "attrs": {}, "parents": []}]),
        ("cedar", "", "more/policy.json", {"effect": "forbid"}),
        ("rego", "deny if input.principal.id in data.blocked", "lists.json", {"blocked": []}),
        ("rego", 'deny if data["blocked"][_]', "lists.yaml", {"blocked": []}),
        ("rego", "deny if data.foresign.blocked[_]", "foresign/lists.json", {"blocked": []}),
    ],
)
def test_a_file_that_a_rule_relies_on_is_never_ignored(project, language, rule, name, content):
    project.language = language
    project.allow_all(rego=rule)
    (project.policies / name).parent.mkdir(exist_ok=True)
    (project.policies / name).write_text(json.dumps(content))
    with pytest.raises(FileError, match=f"{name}.*would not be loaded"):
        read_source(project.policies)


def test_a_file_that_no_rule_could_read_does_no_harm(either):
    either.allow_all("[data]\nn = 1", rego='deny contains "no data here" if input.data.n > 1')
    clean = read_source(either.policies).digest
    (either.policies / "package.json").write_text("{}")
    (either.policies / "tools.json").write_text(either.catalogue(a=[tool("x", uid="string")]).read_text())
    assert read_source(either.policies).digest == clean


async def test_strict_refuses_a_misspelt_rule_on_reload_and_at_start(either):
    def forbid(name):
        either.allow_all(
            cedar=f'@id("no") forbid (principal, action == Action::"files.{name}", resource);',
            rego=f'deny contains "no" if input.capability.name == "files.{name}"',
        )

    either.upstream("files", tool("write_file"))
    forbid("write_file")
    async with either.running() as foresign:
        forbid("writefile")
        [refusal] = await until(lambda: either.records("policy_refused"))
        assert "did you mean 'files.write_file'" in refusal["details"]["problem"]
        assert (await foresign.decision("files.write_file")).rules == ("no",)
    assert "policy.strict" in either.cli("serve").err
    assert len(either.records("policy")) == 1

    forbid("write_file")
    either.configure(upstreams={"files": {"command": "/no/such/server"}})
    async with either.running() as foresign:  # its tools are known by their pins
        assert (await foresign.call("workspace.list_files")).outcome


@pytest.mark.parametrize("pack", ["starter", "flow"])
def test_a_prompt_needs_a_person_until_it_is_tagged(either, pack):
    either.use_pack(pack)
    assert either.cli("policy", "eval", "shell.prompts/get", "--json").json["decision"] == "require_approval"
    assert "prompts" not in either.cli("doctor").out
    facts = either.policies / "facts.toml"
    facts.write_text(facts.read_text().replace('"*.completion/complete"', '"*.prompts/get"'))
    assert "tags every server's prompts" in either.cli("doctor").out
