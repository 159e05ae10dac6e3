"""A draft is no looser than the deny, approval and redact rules in force."""

from dataclasses import replace

import pytest

from foresign.model.call import Confirmation
from foresign.model.principal import Principal
from tests.rig import AGENT, tool

FACTS = """
[tags]
money = ["bank.pay"]  # as finance asked
[data]
blocked = ["mallory"]
[detectors]
ticket = "T-[0-9]{6}"
"""
CEDAR = """
@id("all") permit (principal, action, resource);
@id("blocked") forbid (principal, action in Action::"tag:money", resource)
when { context.data.blocked.contains(context.input.to) };
@id("new-payee") @require_approval("finance") @quorum("2")
forbid (principal, action in Action::"tag:money", resource) when { context.input.to == "new" };
@id("mask") @redact("ticket") forbid (principal, action, resource);
"""
REGO = """package foresign

only_for_allow if input.principal.id != "nobody"

# A comment that says allow.
allow contains "all" if
only_for_allow

is_money if "money" in input.capability.tags

deny contains "blocked" if {
is_money
input.arguments.to in input.data.blocked
}

require_approval contains {"id": "new-payee", "approvers": "finance", "quorum": 2} if {
	is_money
	input.arguments.to == "new"
}

redact contains {"id": "mask", "classes": ["ticket"]}
"""


def drafted(project, engine, *of_check):
    done = project.cli("policy", "suggest", "-o", draft := project.root / "draft", "--engine", engine)
    assert done.code == 0, done.err
    for command in ("check", *of_check), ("test",):
        assert (done := project.cli("policy", *command, "--policy", draft)).code == 0, done.out + done.err
    return draft


@pytest.mark.parametrize("engine", ["cedar", "rego"])
async def test_rules_that_no_recorded_call_met_are_kept_in_either_language(either, engine):
    either.upstream("bank", tool("pay", ["to"], to="string"))
    either.policy(FACTS, cedar=CEDAR, rego=REGO)
    async with either.running() as foresign:
        await foresign.call("bank.pay", {"to": "ann"})
    draft = drafted(either, engine, "--strict")
    assert "# as finance asked" in (draft / "facts.toml").read_text()
    either.configure(policy={"dir": draft})
    async with either.running() as foresign:
        ann, blocked, new = [await foresign.decision("bank.pay", {"to": to}) for to in ("ann", "mallory", "new")]
        stranger = await foresign.decision("bank.pay", {"to": "ann"}, replace(AGENT, principal=Principal("other")))
    assert (ann.effect, ann.masked_classes, blocked.rules) == ("allow", {"ticket"}, ("blocked",))
    assert [(needed.approvers, needed.quorum) for needed in new.requirements] == [("finance", 2)]
    assert stranger.cause == "no_allow_rule"


async def test_a_draft_of_the_starter_pack_changes_no_call_and_can_be_drafted_from_again(either):
    either.use_pack()
    (either.workspace / "a").write_text("text")
    for generation in range(2):
        async with either.running() as foresign:
            for path in "a", ".env":
                await foresign.call("workspace.read_file", {"path": path})
            for confirmation in Confirmation.NOT_GIVEN, Confirmation.FLAG:
                await foresign.call("workspace.write_file", {"path": "b", "content": ""}, confirmation=confirmation)
        draft = drafted(either, either.language)
        assert either.cli("policy", "replay", "--candidate", draft, "--json").json["changed"] == []
        either.configure(policy={"dir": draft.rename(either.root / f"in-force-{generation}")})


async def test_a_rego_rule_that_reads_allow_keeps_its_meaning(rego):
    rego.policy(
        rego='package foresign\n\ndefault allow := false\n\nallow if not input.arguments.path == "no"\n\n'
        "deny if not data.foresign.allow\n\nrequire_approval if {\n\tallow\n\tinput.arguments.path == `allow`\n}\n"
    )
    async with rego.running() as foresign:
        await foresign.call("workspace.list_files", {"path": "."})
    rego.configure(policy={"dir": drafted(rego, "rego")})
    async with rego.running() as foresign:
        decisions = [await foresign.decision("workspace.list_files", {"path": path}) for path in (".", "no", "allow")]
        assert [decision.effect for decision in decisions] == ["allow", "deny", "require_approval"]
        assert (await foresign.decision("workspace.read_file", {"path": "a"})).cause == "no_allow_rule"
