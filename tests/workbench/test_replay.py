"""foresign policy replay and foresign policy suggest"""

import shutil
from dataclasses import replace

import pytest

from foresign.model.call import Confirmation
from foresign.model.principal import Principal
from tests.gate.test_approvals import hold
from tests.gate.test_history import BUDGET, budget
from tests.rig import AGENT, ALLOW_ALL, cli, tool


def candidate(project, facts="", **rules):
    (folder := project.root / "candidate").mkdir(exist_ok=True)
    (folder / f"rules.{project.language}").write_text(ALLOW_ALL[project.language] + rules.get(project.language, ""))
    (folder / "facts.toml").write_text(facts or "#")
    return folder


def replay(project, folder, *options):
    return project.cli("policy", "replay", "--candidate", folder, "--json", *options)


async def test_changes_are_listed_loosenings_first_and_the_rest_is_accounted_for(either):
    either.use_pack()
    async with either.running() as foresign:
        for name, path in ("list_files", "."), ("read_file", ".env"), ("read_file", "a"), ("read_file", 5):
            await foresign.call(f"workspace.{name}", {"path": path})
    assert replay(either, either.policies, "--fail-on-loosening").json["changed"] == []
    folder = candidate(
        either,
        cedar='forbid (principal, action == Action::"workspace.list_files", resource);',
        rego='deny if input.capability.tool == "list_files"',
    )
    done = replay(either, folder, "--fail-on-loosening")
    changes = [(it["kind"], it["capability"]) for it in done.json["changed"]]
    assert changes == [
        ("newly_allowed", "workspace.read_file"),
        ("less_masked", "workspace.read_file"),
        ("newly_denied", "workspace.list_files"),
    ]
    assert (done.code, done.json["replayed"], list(done.json["not_replayable"].values())) == (1, 3, [1])
    assert either.cli("policy", "replay", "--candidate", folder).out.startswith("Newly allowed: 1 call")
    blind = candidate(either, '[path_arguments]\n"*" = ["content"]')
    assert "may loosen 3 calls" in replay(either, blind, "--fail-on-loosening").err


async def test_a_lower_quorum_is_a_loosening_and_older_packs_are_not_the_baseline(project):
    for quorum in 3, 2:
        hold(project, "finance", quorum=quorum)
        async with project.running() as foresign:
            await foresign.call("bank.pay")
    assert replay(project, project.policies).json["changed"] == []
    hold(project, "finance")
    assert [it["kind"] for it in replay(project, project.policies).json["changed"]] == ["easier_approval"] * 2


async def test_history_is_replayed_as_it_was_and_worked_out_for_a_new_budget(either):
    budget(either)
    shutil.copytree(either.policies, with_budget := either.root / "with-budget")
    either.allow_all()
    async with either.running() as foresign:
        records = [(await foresign.call("bank.pay", {"amount": 4})).ruling.record for _ in range(4)]
    assert [it["record"] for it in replay(either, with_budget).json["changed"]] == records[2:]
    budget(either)
    async with either.running() as foresign:
        assert [(await foresign.call("bank.pay", {"amount": 4})).ruling.allowed for _ in range(3)] == [
            True,
            True,
            False,
        ]
    assert replay(either, with_budget).json["changed"] == []
    assert len(replay(either, candidate(either, BUDGET)).json["changed"]) == 3


async def test_a_draft_allows_what_ran_and_no_more_whatever_the_recorded_text(either):
    hostile = 'x", resource); permit (principal, action, resource); //\n}\nallow if true #\\\u2028é'
    either.upstream("bank", tool("pay", ["amount"], amount="number"), tool(hostile.replace("\n", " ")[:-2]))
    either.allow_all(
        cedar='@require_approval("caller") forbid (principal, action == Action::"workspace.write_file", resource);',
        rego='require_approval contains {"id": "w", "approvers": "caller"} if input.capability.tool == "write_file"',
    )
    stranger, draft = replace(AGENT, principal=Principal(hostile)), either.root / "draft"
    async with either.running() as foresign:
        assert (await foresign.call("bank." + hostile.replace("\n", " ")[:-2], {hostile: hostile}, stranger)).outcome
        await foresign.call("bank.pay", {"amount": 19.5})
        await foresign.call("workspace.write_file", {"path": "out/a", "content": ""}, confirmation=Confirmation.FLAG)
    assert either.cli("policy", "suggest", "-o", draft, "--engine", either.language).code == 0
    for command in "check", "test":
        assert (done := either.cli("policy", command, "--policy", draft, "--strict")).code == 0, done.out + done.err
    assert replay(either, draft).json["changed"] == []
    for call in [
        ("bank.pay", '{"amount": 21}'),
        ("workspace.list_files",),
        ("workspace.write_file", '{"path": "b", "content": ""}'),
    ]:
        assert either.cli("policy", "eval", *call, "--policy", draft, "--json").json["cause"] == "no_allow_rule"
    assert cli("policy", "suggest", "-o", either.root, "-c", either.config_file).code == 2


async def test_what_was_not_worked_out_then_is_never_called_unchanged(project):
    project.upstream("files", tool("read", path="string"))
    async with project.running() as foresign:
        await foresign.execute(("files.read", {"path": "/srv/a"}))
    reads_plan = 'forbid (principal, action, resource) when { context.facts.planned.contains("call") };'
    done = project.cli("policy", "replay", "--candidate", candidate(project, cedar=reads_plan))
    assert done.out.startswith("Replayed 0 of 1 call.\nNot replayable, 1 call: a rule reads what its plan had fixed")
    reads_project = "forbid (principal, action, resource) when { context.facts.outside_project };"
    assert (
        "lay in its project"
        in project.cli("policy", "replay", "--candidate", candidate(project, cedar=reads_project)).out
    )
    project.allow_all(cedar=reads_plan + reads_project)
    async with project.running() as foresign:
        await foresign.execute(("files.read", {"path": "/srv/a"}))
    assert [it["kind"] for it in replay(project, candidate(project)).json["changed"]] == ["newly_allowed"]


async def test_a_call_with_a_secret_leaves_its_history_and_is_in_doubt_if_it_was_denied(project):
    secret = '[secret_arguments]\n"bank.pay" = ["pin"]\n'
    budget(project)
    project.allow_all(secret, cedar="forbid (principal, action, resource) when { context.input has never };")
    async with project.running() as foresign:
        for arguments in {"amount": 9, "pin": "1234"}, {"amount": 1, "pin": "1234", "never": 1}, {"amount": 2}:
            await foresign.call("bank.pay", arguments)
    capped = 'forbid (principal, action, resource) when { context.history.counters.paid.greaterThan(decimal("10.0")) };'
    done = replay(project, candidate(project, secret + BUDGET, cedar=capped), "--fail-on-loosening")
    assert ([it["kind"] for it in done.json["changed"]], "may loosen 1 call" in done.err) == (["newly_denied"], True)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ('trusted = ["mail.a"]', 'trusted = ["mail.a", "mail.b"]', "did not track"),
        (
            't = []\n[path_arguments]\n"tag:t" = []',
            't = ["mail.send"]\n[path_arguments]\n"tag:t" = []',
            "count as paths",
        ),
        ('[shell_arguments]\n"mail.send" = ["to"]', "", "count as paths"),
    ],
)
async def test_what_was_found_under_other_facts_is_not_reused(project, before, after, cause):
    project.configure(policy={"strict": False})  # some of the tagged tools are made up
    rule = 'forbid (principal, action, resource) when { context.facts.provenance.contains("unknown") };'
    project.upstream("mail", tool("send", to="string"))
    project.allow_all(f"[tags]\n{before}", cedar=rule)
    async with project.running() as foresign:
        await foresign.call("mail.send", {"to": "a@example.net"})
    [reason] = replay(project, candidate(project, f"[tags]\n{after}", cedar=rule)).json["not_replayable"]
    assert cause in reason


async def test_a_file_in_shell_text_that_was_not_looked_up_is_not_taken_for_harmless(project):
    rule = 'forbid (principal, action, resource) when { context.facts.paths_any.contains("secret") };'
    project.upstream("sh", tool("run", text="string"))
    project.allow_all(facts := '[paths]\nsecret = ["**/.env"]\n', cedar=rule)
    async with project.running() as foresign:
        for text in "cat .env", "cat link.txt", "echo hello":
            await foresign.call("sh.run", {"text": text})
    found = replay(project, candidate(project, facts + '[shell_arguments]\n"sh.run" = "text"', cedar=rule)).json
    assert (found["replayed"], [it["kind"] for it in found["changed"]]) == (2, ["newly_denied"])
    assert ["where the files" in it for it in found["not_replayable"]] == [True]


async def test_a_new_hold_is_not_hidden_behind_a_new_mask(project):
    async with project.running() as foresign:
        await foresign.call("workspace.list_files")
    rules = "".join(
        f"@{it} forbid (principal, action, resource);" for it in ('require_approval("a")', 'redact("card")')
    )
    assert [it["kind"] for it in replay(project, candidate(project, cedar=rules)).json["changed"]] == ["newly_held"]
