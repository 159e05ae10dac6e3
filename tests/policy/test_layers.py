"""A team's layer tightens the company's rules, and adds only to the lists that it was given."""

import random
from datetime import UTC, datetime

import pytest

from foresign.errors import FileError
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Effect
from foresign.model.principal import Caller, Principal
from foresign.policy.source import read_source
from foresign.workbench.changes import LOOSENINGS, kinds_of_change
from foresign.workbench.offline_judge import Trial, offline_judge
from tests.rig import Project

SHELL = Capability("box", "shell")
PAY, OTHER = "git.example.com/pay/api", "git.example.com/web/site"
FACTS = """
[shell_arguments]
"box.shell" = ["command"]
[commands]
build = ["make"]
deploy = ["kubectl delete"]
[paths]
secret = ["**/.env"]
[data]
hosts = ["a.example"]
"""
PAYMENTS = '[layers.payments]\ngroups = ["payments"]\nrepositories = ["git.example.com/pay/*"]\n'
MAY_ADD = PAYMENTS + 'may_add = ["commands.build", "data.hosts"]\n'
HAS = 'context.facts has shell && context.facts.shell.classes.contains("{}")'
ANY = "(principal, action, resource)"
COMPANY = {
    "cedar": f"""@id("all") permit {ANY};
@id("unknown") forbid {ANY} when {{ {HAS.format("unclassified")} || {HAS.format("opaque")} }};
@id("host") forbid {ANY} when {{ context.input has host && !context.data.hosts.contains(context.input.host) }};
@id("deploy") @require_approval("ops") forbid {ANY} when {{ {HAS.format("deploy")} }};
""",
    "rego": """package foresign
allow contains "all"
deny contains "unknown" if { some class in input.facts.shell.classes; class in {"unclassified", "opaque"} }
deny contains "host" if { host := input.arguments.host; not host in input.data.hosts }
require_approval contains {"id": "deploy", "approvers": "ops"} if { "deploy" in input.facts.shell.classes; not exempt }
exempt if input.principal.id == "nobody"
""",
}


def denying(cedar, rego, rule="no"):
    return {
        "cedar": f'@id("{rule}") @reason("not here") forbid {ANY} when {{ {cedar} }};\n',
        "rego": f'package foresign\ndeny contains {{"id": "{rule}", "reason": "not here"}} if {{ {rego} }}\n',
    }


NO_BUILD = denying(HAS.format("build"), '"build" in input.facts.shell.classes')


@pytest.fixture(params=["cedar", "rego"])
def project(request, tmp_path):
    return Project(tmp_path, request.param)


def add_layer(project, name="payments", facts="", rules=None):
    (folder := project.policies / "layers" / name).mkdir(parents=True)
    if facts:
        (folder / "facts.toml").write_text(facts)
    if rules:
        (folder / f"rules.{project.language}").write_text(rules[project.language])
    return folder


def judging(project):
    return offline_judge(read_source(project.policies), project.config)


async def decided(judge, command, groups=("payments",), remotes=(PAY,), **arguments):
    principal, observed = Principal("agent", frozenset(groups)), {"remotes": list(remotes)}
    trial = Trial(principal, SHELL, {"command": command, **arguments}, datetime.now(UTC), observed=observed)
    return (await judge.judge(trial))[0]


async def test_a_layer_restricts_only_the_calls_that_may_be_its_own(project):
    project.policy(FACTS + PAYMENTS, **COMPANY)
    add_layer(project, rules=NO_BUILD)
    async with judging(project) as judge:
        decision = await decided(judge, "make")
        assert (decision.rules, decision.reason) == (("payments/no",), "not here (layer payments)")
        for remotes in ["(unknown)"], [PAY, OTHER]:
            assert (await decided(judge, "make", remotes=remotes)).effect is Effect.DENY
        assert (await decided(judge, "make", remotes=[OTHER])).effect is Effect.ALLOW
        assert (await decided(judge, "make", groups=["web"])).effect is Effect.ALLOW


async def test_additions_count_only_where_the_layer_surely_applies(project):
    project.policy(FACTS + MAY_ADD, **COMPANY)
    build = '["acme", "kubectl", "bash", "source"]'
    add_layer(project, facts=f'[commands]\nbuild = {build}\ndeploy = ["make"]\n[data]\nhosts = ["b.example"]\n')
    async with judging(project) as judge:
        for call in {"command": "acme"}, {"command": "make", "host": "b.example"}:
            assert (await decided(judge, **call)).effect is Effect.ALLOW
            for elsewhere in [OTHER], ["(unknown)"], [PAY, OTHER], [PAY, "(unknown)"]:
                assert (await decided(judge, **call, remotes=elsewhere)).effect is Effect.DENY
            assert (await decided(judge, **call, groups=[])).effect is Effect.DENY
        assert (await decided(judge, "kubectl delete pod a")).rules == ("deploy",)
        for opaque in "bash run.sh", "source x.sh", "acme; other":
            assert (await decided(judge, opaque)).rules == ("unknown",)


async def test_only_the_layers_rules_see_its_classes(project):
    project.policy(FACTS + PAYMENTS, **COMPANY)
    rules = denying('context.facts.paths_any.contains("books")', '"books" in input.facts.paths_any')
    add_layer(project, facts='[commands]\nbuild = ["acme"]\n[paths]\nbooks = ["**/ledger.db"]\n', rules=rules)
    async with judging(project) as judge:
        assert (await decided(judge, "acme")).rules == ("unknown",)
        for name in "ledger.db", "ledg*.db":
            assert "payments/no" in (await decided(judge, f"cat {name}")).rules


async def test_a_layers_rego_cannot_extend_a_helper_and_runs_only_when_asked(tmp_path):
    project = Project(tmp_path, "rego")
    project.policy(FACTS + PAYMENTS, **COMPANY)
    add_layer(project, rules={"rego": NO_BUILD["rego"] + "exempt := true\n"})
    async with judging(project) as judge:
        [engine] = judge.pack.layers["payments"].engines
        await decided(judge, "make", groups=[])
        with pytest.raises(Exception, match="OPA has stopped"):
            engine.opa.client  # noqa: B018
        assert (await decided(judge, "kubectl delete pod a")).effect is Effect.REQUIRE_APPROVAL


async def test_a_rule_error_in_a_layer_denies_under_its_name(project):
    project.policy(FACTS + PAYMENTS, **COMPANY)
    add_layer(project, rules=denying("context.input.n > 1", "to_number(input.arguments.n) > 1"))
    async with judging(project) as judge:
        decision = await decided(judge, "make", n="x")
        assert (decision.cause, decision.failed_rules) == (Cause.POLICY_ERROR, ("payments/no",))
        assert (await decided(judge, "make", groups=[], n="x")).effect is Effect.ALLOW


@pytest.mark.parametrize(
    ("terms", "facts", "problem"),
    [
        (PAYMENTS, '[tags]\nread = ["*"]', "the company's to set"),
        (PAYMENTS, '[time]\nzone = "UTC"', "the company's to set"),
        (PAYMENTS, '[without]\nrules = ["deploy"]', "the company's to set"),
        (MAY_ADD, '[commands]\nbuild = ["acme !--force"]', "`!` is refused"),
        (MAY_ADD, '[commands]\nbuild = ["acme|a*"]', "literally"),
        (PAYMENTS + 'may_add = ["paths.secret"]', '[paths]\nsecret = ["!**"]', "`!` is refused"),
        (PAYMENTS + 'may_add = ["commands.biuld"]', "# none", "did you mean 'commands.build'"),
        ('[layers.payments]\nmay_add = ["data.hosts"]', "# none", "needs `groups`"),
        ("[layers]", "# none", "not named under"),
        (PAYMENTS + "[layers.web]", "# none", "the layer web has no"),
    ],
)
async def test_a_layer_that_oversteps_is_refused(tmp_path, terms, facts, problem):
    project = Project(tmp_path)
    project.policy(FACTS + terms, **COMPANY)
    add_layer(project, facts=facts)
    with pytest.raises(FileError, match=problem):
        async with judging(project):
            pass


def test_check_refuses_an_allow_rule_in_a_layer(project):
    project.allow_all(PAYMENTS)
    add_layer(project, rules={"cedar": f"permit {ANY};", "rego": 'package foresign\nallow contains "mine"\n'})
    done = project.cli("policy", "check")
    assert done.code
    assert "a layer cannot allow" in done.out + done.err


async def test_a_layers_counter_is_its_own_and_its_rule_is_recorded(project):
    counter = '[counters.calls]\ncapabilities = ["workspace.*"]\nwindow = "1h"\n'
    over = "context.history.counters.calls > {}", "input.history.counters.calls > {}"
    company = denying(*(text.format(4) for text in over))
    company["rego"] = company["rego"].removeprefix("package foresign")
    project.allow_all(counter + '[layers.payments]\ngroups = ["payments"]\n', **company)
    add_layer(project, facts=counter, rules=denying(*(text.format(1) for text in over)))
    outside, inside = (Caller(Principal("agent", frozenset(groups)), "s", "test") for groups in ([], ["payments"]))
    async with project.running() as foresign:
        for caller in outside, outside, inside, inside, outside, outside:
            await foresign.call("workspace.write_file", {"path": "a", "content": ""}, caller)
    expected = [["all"], ["all"], ["all"], ["payments/no"], ["all"], ["no"]]
    assert [record["rules"] for record in project.records("decision")] == expected


RESTRICTIONS = [
    ("", 'deny contains "{id}"'),
    ('@require_approval("caller")', 'require_approval contains {{"id": "{id}", "approvers": "caller"}}'),
    (
        '@require_approval("ops") @owner_may_approve @grant("1h")',
        'require_approval contains {{"id": "{id}", "approvers": "ops", "owner_may_approve": true, "grant": "1h"}}',
    ),
    ('@redact("credential")', 'redact contains {{"id": "{id}", "classes": ["credential"]}}'),
]
COMMANDS = ["make", "acme", "kubectl delete pod a", "make .env", "./run.sh", "make; acme", "env acme"]


def random_layer(pick):
    cedar, rego = "", "package foresign\nexempt := true\n"
    for rule in pick.sample(["deploy", "unknown", "all"], 2):
        (annotations, head), kind = pick.choice(RESTRICTIONS), pick.choice(["build", "deploy", "unclassified"])
        cedar += f'@id("{rule}") {annotations} forbid {ANY} when {{ {HAS.format(kind)} }};\n'
        rego += f'{head.format(id=rule)} if "{kind}" in input.facts.shell.classes\n'
    facts = f"[commands]\nbuild = {pick.sample(['acme', 'kubectl', 'env', './run.sh'], 2)}\n"
    facts += '[paths]\nsecret = ["!**"]\n[data]\nhosts = ["b.example"]\n'
    return facts, {"cedar": cedar, "rego": rego}


@pytest.mark.parametrize("seed", range(3))
async def test_no_layer_ever_loosens(project, seed):
    pick = random.Random(seed)
    calls = [
        (
            pick.choice(COMMANDS),
            pick.sample("abc", pick.randint(0, 3)),
            pick.sample([PAY, OTHER, "(unknown)"], 1 + n % 2),
            host,
        )
        for n in range(40)
        for host in ("a.example", "b.example")
    ]
    project.policy(FACTS, **COMPANY)
    async with judging(project) as judge:
        alone = [await decided(judge, *call, host=host) for *call, host in calls]
    terms = (
        f'[layers.{name}]\ngroups = ["{name}"]\n' + pick.choice(["", f'repositories = ["{PAY}"]\n']) for name in "abc"
    )
    project.policy(FACTS + "".join(terms), **COMPANY)
    for name in "abc":
        add_layer(project, name, *random_layer(pick))
    async with judging(project) as judge:
        layered = [await decided(judge, *call, host=host) for *call, host in calls]
    assert layered != alone
    for before, after in zip(alone, layered, strict=True):
        assert after.cause is None
        assert not set(kinds_of_change(before, after)) & set(LOOSENINGS)
        assert after.effect is Effect.DENY or set(before.requirements) <= set(after.requirements)
        assert after.effect is Effect.DENY or before.effect is not Effect.DENY
