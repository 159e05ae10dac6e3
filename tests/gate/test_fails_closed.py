"""Doubt is DENY, and no spelling of a call gets around a rule."""

import os

import pytest

from foresign.model.call import Confirmation
from tests.rig import tool

DODGES = [{"amount": "500"}, {"amount": 500.5}, {}, {"amount": None}, {"amount": [500]}, {"amount": 2**70}]
LIMIT = {
    "deny": {
        "cedar": '@id("limit") forbid (principal, action, resource == Server::"bank")'
        " when { context.input.amount > 100 };",
        "rego": 'deny contains "limit" if input.arguments.amount > 100',
    },
    "require_approval": {
        "cedar": '@id("limit") @require_approval forbid (principal, action, resource == Server::"bank")'
        " when { context.input.amount > 100 };",
        "rego": 'require_approval contains "limit" if input.arguments.amount > 100',
    },
}


@pytest.mark.parametrize("effect", LIMIT)
@pytest.mark.parametrize("kind", ["number", "integer"])
async def test_no_other_type_gets_past_a_limit(either, effect, kind):
    rules = dict(LIMIT[effect])
    if kind == "number":
        rules["cedar"] = rules["cedar"].replace(" > 100", '.greaterThan(decimal("100.0"))')
    either.allow_all(**rules)
    bank = either.upstream("bank", tool("pay", ["amount"], amount=kind))
    async with either.running() as foresign:
        for arguments in DODGES:
            assert not (await foresign.call("bank.pay", arguments, confirmation=Confirmation.FLAG)).ruling.allowed
        over = await foresign.decision("bank.pay", {"amount": 500})
        await foresign.call("bank.pay", {"amount": 100})
    assert (over.effect, over.rules) == (effect, ("limit",))
    assert bank.calls == [{"amount": 100}]


@pytest.mark.parametrize("effect", LIMIT)
async def test_cedar_holds_a_limit_with_no_schema_too(project, effect):
    project.allow_all(**LIMIT[effect])
    bank = project.upstream("bank", tool("pay"))
    async with project.running() as foresign:
        for arguments in DODGES:
            decision = await foresign.decision("bank.pay", arguments)
            assert (decision.effect, decision.cause) == ("deny", "policy_error")
            assert "rule limit" in decision.reason
    assert bank.calls == []


async def test_a_secret_is_denied_however_it_is_named(either):
    either.use_pack("observe")
    (served := either.root / "served").mkdir()
    (served / "deep/er").mkdir(parents=True)
    (served / ".env").write_text("KEY=1")
    (served / "innocent").symlink_to(".env")
    (served / "jump").symlink_to("deep/er")
    files = either.upstream("files", tool("read"), path_root=served)
    spellings = [
        {"path": "a/../.env"},
        {"paths": ["notes.txt", ".env"]},
        {"path": "innocent"},
        {"path": "jump/../innocent"},
        {"path": "jump/../../innocent"},
        {"path": ".ENV"},
        {"path": ".env/"},
        {"path": ' ".env" '},
        {"path": "a\\..\\.env"},
        {"edits": [{"filePath": ".env"}]},
        {"anything": f"file://{served}/%2Eenv"},
        {"path": "~/.ssh"},
        {"files": [{"name": ".env"}]},
        {"files": {".env": "KEY=2"}},
    ]
    async with either.running() as foresign:
        for arguments in spellings:
            assert (await foresign.decision("files.read", arguments)).rules == ("no-secrets",), arguments
        await foresign.call("files.read", {"path": "notes.txt", "comment": ".env"})
    assert len(files.calls) == 1


@pytest.mark.parametrize("path_root", [True, False])
async def test_no_rule_opens_foresigns_own_files(project, path_root):
    project.allow_all('[tags]\nread = ["files.read"]\n[path_arguments]\n"files.*" = ["target"]')
    (project.root / "link").symlink_to(project.folder / ".foresign")
    where = {"path_root": project.root} if path_root else {"cwd": project.root}
    files = project.upstream("files", tool("read"), tool("write"), **where)
    async with project.running() as foresign:
        for name, arguments in [
            ("write", {"path": str(project.policies / "new.cedar")}),
            ("write", {"path": "project/Policies/rules.cedar"}),
            ("write", {"target": "project/foresign.toml"}),
            ("write", {"source": "project", "destination": "elsewhere"}),
            ("write", {"path": "project/policies/x.cedar", "cwd": "/usr"}),
            ("read", {"path": "project/.foresign/signing.key"}),
            ("write", {"output": str(project.config_file)}),
            ("read", {"path": "link/signing.key"}),
        ]:
            decision = await foresign.decision(f"files.{name}", arguments)
            assert decision.cause == "protected_path", arguments
            assert "outside what upstreams serve" in decision.reason
        await foresign.call("files.read", {"path": "project"})
        await foresign.call("files.write", {"path": "project/policies-draft.txt"})
    assert len(files.calls) == 2


async def test_a_policy_file_is_protected_where_its_symlink_leads(project):
    os.rename(project.policies / "rules.cedar", project.workspace / "real.cedar")
    (project.policies / "rules.cedar").symlink_to(project.workspace / "real.cedar")
    async with project.running() as foresign:
        decision = await foresign.decision("workspace.write_file", {"path": "real.cedar", "content": ""})
    assert decision.cause == "protected_path"


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"n": float("nan")}, "not finite"),
        ({"n": [float("inf")]}, "not finite"),
        ({"text": "\ud800"}, "lone surrogate"),
        ({"text": "x" * 20_000}, "limits.argument_bytes"),
        (nested(33), "limits.argument_depth"),
        ({"count": "three"}, 'count: the value is not of type "integer"'),
        ({"path": "a\0b"}, "NUL"),
        ({"paths": list(map(str, range(1001)))}, "1000 paths"),
    ],
)
async def test_bad_arguments_get_a_named_refusal_and_a_record(project, arguments, cause):
    project.configure(limits={"argument_bytes": 20_000})
    echo = project.upstream("echo", tool("say", count="integer"))
    async with project.running() as foresign:
        assert cause in (await foresign.decision("echo.say", arguments)).reason
        await foresign.call("echo.say", nested(32))
    assert [record.get("cause") for record in project.records("decision")] == ["invalid_arguments", None]
    assert echo.calls == [nested(32)]
