"""A slip that would switch a rule off is an error with its place and a suggestion."""

import pytest

from tests.rig import tool

FACTS = """[tags]
untrusted = ["bank.pay"]
[paths]
secret = ["*.pem"]
[counters.paid]
capabilities = ["bank.pay"]
window = "1h"
[data]
limit = 5
"""
PAY = tool(
    "pay",
    ["amount", "fee"],
    amount="integer",
    fee="number",
    memo="string",
    speed={"type": "string", "enum": ["fast"]},
    extra="object",
)
SLIPS = {
    "bank.pay": ('action == Action::"bank.pya"', 'input.capability.name == "bank.pya"'),
    "bank": ('resource == Server::"bnak"', 'input.capability.server in {"bnak", "workspace"}'),
    "amount": ("context.input has amuont", "input.arguments.amuont > 1"),
    "memo": ('context.input.meno == "x"', 'a := input.arguments; object.get(a, "meno", "") == "x"'),
    "fast": ('context.input has speed && context.input.speed == "fats"', 'input.arguments.speed == "fats"'),
    "destructive": ('action in Action::"tag:destrutive"', 'input.capability.tags[_] == "destrutive"'),
    "untrusted": ('context.history.tags.contains("untrustd")', '"untrustd" in input.history.tags'),
    "paid": ("context.history.counters.payd > 1", "input.history.counters.payd > 1"),
    "secret": ('context.facts.paths_any.containsAny(["secrte"])', '"secrte" in input.facts.paths_any'),
    "limit": ("context.data.limt > 1", "input.data.limt > 1"),
    "hosts": ('context.facts.host.contains("a")', '"a" in input.facts.host'),
}


def check(project, cedar=None, rego=None, facts=FACTS):
    project.allow_all(
        facts,
        cedar=f'\n\n@id("r") forbid (principal, action == Action::"bank.pay", resource) when {{ {cedar} }};',
        rego=f'deny contains "r" if {{ {rego} }}',
    )
    done = project.cli("policy", "check", "--json", "--catalogue", project.catalogue(bank=[PAY]))
    assert done.code == any(finding["severity"] == "error" for finding in done.json["findings"])
    return done.json["findings"]


@pytest.mark.parametrize("meant", SLIPS)
def test_a_misspelt_name_is_an_error_with_a_suggestion(either, meant):
    [finding] = check(either, *SLIPS[meant])
    assert (finding["advice"], finding["rule"], finding["line"]) == (f"did you mean {meant!r}?", "r", 4)
    assert finding["file"].endswith(f"rules.{either.language}")


def test_a_wrong_type_an_unknown_function_and_bad_syntax_are_errors(either):
    for cedar, rego in [
        ('context.input.amount == "5"', 'input.arguments.amount == "5"'),
        ('context.input.amount like "5*"', 'startswith(input.time.hour, "5")'),
        ('context.facts.paths.contians("a")', 'contians("a", "b")'),
        ("1 >", "1 >"),
    ]:
        assert {(it["severity"], it["line"]) for it in check(either, cedar, rego)} == {("error", 4)}


def test_a_misspelt_function_names_its_rule(either):
    [finding] = check(either, 'context.facts.paths.contians("a")', 'contians("a", "b")')
    assert finding["rule"] == "r" or finding["message"].startswith("rule r: ")


def test_what_no_schema_describes_is_left_alone(either):
    cedar = 'context.input has extra && context.input.extra.anything > 1 && principal.claims.team == "blue"'
    assert check(either, cedar, 'not input.arguments.extra.anything > 1; input.principal.claims.team == "blue"') == []


@pytest.mark.parametrize(
    ("condition", "form"),
    [
        ("context.input.fee > 10", 'fee.greaterThan(decimal("10.0"))'),
        ("10 > context.input.fee", 'fee.lessThan(decimal("10.0"))'),
        ("context.input.fee == 10", 'decimal("10.0")'),
        ("context.input.fee > 10.5", 'decimal("10.5")'),
    ],
)
def test_cedar_is_told_the_decimal_form(project, condition, form):
    assert form in check(project, condition)[0]["advice"]


@pytest.mark.parametrize(
    "condition", ['principal == Group::"a"', 'action == Action::"tag:read"', 'resource == Server::"workspace"']
)
def test_a_cedar_rule_that_can_never_match_is_an_error(project, condition):
    assert {finding["severity"] for finding in check(project, condition)} == {"error"}


def test_an_optional_argument_gets_a_warning(either):
    [finding] = check(either, 'context.input.memo == "x"', 'input.arguments.memo == "x"')
    assert (finding["severity"], "optional" in finding["message"]) == ("warning", True)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('package foresign\ndenny contains "x"', "did you mean 'deny'?"),
        ('package forsign\ndeny contains "x"', "only `package foresign` decides"),
        ('package foresign\ndeny["x"] { true }', "opa fmt --v0-v1"),
        ('package foresign\ndeny[m] if m := "x"', "write `deny contains ...`"),
        ("package foresign\ndeny if data.blocked", "is input.data"),
        ('package foresign\nrequire_approval contains {"approver": "x"}', "did you mean 'approvers'?"),
        ('package foresign\ndeny if input.capability.server in out\nout := {"workspce"}', "did you mean 'workspace'?"),
        ('package foresign\ndeny if { some it in input.facts.destinations; it.origin == "unkown" }', "'unknown'?"),
        ('package foresign\ndeny if startswith(input.capability.name, "wrokspace.")', "'workspace.'?"),
    ],
)
def test_rego_that_would_never_be_asked_is_an_error(rego, text, advice):
    (rego.policies / "more.rego").write_text(text)
    done = rego.cli("policy", "check")
    assert (done.code, "more.rego:2" in done.out, advice in done.out) == (1, True, True)


@pytest.mark.parametrize(
    ("facts", "meant"),
    [
        ('[tags]\nwrite = ["bank.pya"]', "bank.pay"),
        ('[tags]\ndestrutive = ["bank.pay"]', "destructive"),
        ('[counters.c]\ncapabilities = ["bank.*"]\nsum = "amont"\nwindow = 1', "amount"),
        ('[secret_arguments]\n"bank.pay" = ["meno"]', "memo"),
    ],
)
def test_a_slip_in_the_facts_is_an_error(project, facts, meant):
    [finding] = check(project, 'action in Action::"tag:destructive" || context.input.amount > 1', facts=facts)
    assert (finding["advice"], finding["file"].endswith("facts.toml")) == (f"did you mean {meant!r}?", True)


def test_a_saved_catalogue_stands_in_for_the_upstreams(project):
    bank, saved = project.upstream("bank", PAY), project.root / "saved.json"
    project.allow_all(
        cedar='forbid (principal, action == Action::"bank.pay", resource) when { context.input.amont > 1 };'
    )
    live = project.cli("policy", "check")
    assert project.cli("policy", "catalogue", "-o", saved).code == 0
    project.configure(upstreams={"bank": {"command": "/no/such/server"}})
    assert (project.cli("policy", "check").code, live.code, bank.calls) == (2, 1, [])
    assert project.cli("policy", "check", "--catalogue", saved) == live


def test_a_pull_request_needs_none_of_the_secrets(either):
    catalogue, secret = either.catalogue(), "${FORESIGN_UNSET}"
    either.use_pack()
    either.configure(database=secret, signing_key="key", policy={"opa_url": secret, "opa_token": secret})
    for command in "check", "test":
        done = either.cli("policy", command, "--catalogue", catalogue)
        assert done.code == 0, done.out + done.err
    for command in ("audit", "tail"), ("policy", "replay", "--candidate", either.policies), ("serve",):
        assert "needs the environment variable FORESIGN_UNSET" in either.cli(*command).err


def test_an_upstream_is_not_started_without_its_secret(project):
    bank = project.upstream("bank", PAY, env={"KEY": "${FORESIGN_UNSET}"})
    done = project.cli("policy", "check")
    assert (done.code, bank.journal) == (2, [])
    assert "upstreams.bank.env.KEY needs the environment variable FORESIGN_UNSET" in done.err
