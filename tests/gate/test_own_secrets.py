"""Foresign's own secrets are in nothing that it gives out or stores, under a pack and settings that mask nothing."""

import json

import pytest
from mcp.shared.exceptions import MCPError

from foresign.model.call import Call, Enforcer
from foresign.model.capability import PathContext
from foresign.model.decision import Cause
from foresign.store.keys import next_to
from foresign.store.log import open_log
from foresign.store.rotation import prepare, rotate
from foresign.support.known_secrets.matching import MASK, KnownSecrets, Secret
from foresign.support.variables import PLANNER_KEYS, Variables
from tests.gate.test_redaction import Listener, text
from tests.rig import AGENT, tool, until

KEY = "k3Vq9Zr2Lw8Xn4Tb"


@pytest.fixture(autouse=True)
def no_masks(project):
    project.configure(audit={"redact": []})


def stored(project):
    files = [path for path in project.config.state_dir.rglob("*") if path.is_file() and ".key" not in path.name]
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


def parts_of(key_file):
    key, pepper = key_file.read_text().split()
    return [key, pepper, key.split("+", 4)[-1]]


async def test_no_part_of_a_key_or_a_token_is_given_out_or_stored(project):
    project.allow_all(cedar='@id("held") @require_approval forbid (principal, action == Action::"up.pay", resource);')
    upstream = project.upstream("up", tool("echo"), tool("pay"), tool("chatter"), tool("ask"))
    secrets, listener = [project.token("ann")], Listener()
    async with project.running() as foresign:
        with open_log(project.config) as log:
            secrets += parts_of(project.config.key_file) + parts_of(prepare(log))
            first = await foresign.tool("up__echo", text=" ".join(secrets))
            rotate(log, "ann")
        said = " ".join(secrets)
        assert not next_to(project.config.key_file).exists()
        assert await foresign.report("up__echo", text=said) == {"text": " ".join([MASK] * 7)}
        await foresign.tool("up__chatter", channel=listener, text=said)
        await foresign.tool("up__ask", channel=listener, question=said)
        await until(lambda: len(listener.heard) >= 2)
        held = (await foresign.call("up.pay", {"text": said})).ruling.approval_id
        report = await foresign.execute(("up.echo", {"text": said}))
        await foresign.report("create_plan", title="Rotate", items=[{"label": "Rotate", "completionCriteria": said}])
        await foresign.call(said[:50])
    project.cli("audit", "export", "-o", export := project.root / "export.jsonl")
    card = project.cli("approvals", "show", held).out
    everything = json.dumps([first, listener.heard, report["steps"][0]["output"]]) + card + export.read_text()
    assert [secret for secret in secrets if secret in everything + stored(project)] == []
    assert (MASK in card, upstream.calls[0]["text"]) == (True, said)


async def test_an_upstream_that_prints_its_environment_shows_its_settings_and_not_its_secrets(project, monkeypatch):
    monkeypatch.setenv("FROM_VAULT", KEY)
    plain = {"MODE": "production", "TEAM_ID": "T04Zq8Lw2Xn7Kb3Vd", "ROOT": "/srv/docs", "USE_TOKEN": "true"}
    secret = {"API_KEY": "${FROM_VAULT}", "DB_PASSWORD": "swordfish", "DSN": "postgres://app:p%40ss-w0rd@db/shop"}
    project.upstream("up", tool("environment"), tool("echo"), env=plain | secret)
    async with project.running() as foresign:
        shown = json.loads((await foresign.tool("up__environment"))["content"][0]["text"])
        assert await foresign.report("up__echo", menu="grilled swordfish") == {"menu": "grilled swordfish"}
    assert {name: shown[name] for name in plain} == plain
    assert [shown[name] for name in secret] == [MASK, MASK, f"postgres://app:{MASK}@db/shop"]
    assert [record.get("redacted") for record in project.records("outcome")] == [{"credential": 3}, None]
    assert KEY not in stored(project)


async def test_a_definition_that_repeats_a_secret_is_masked_before_it_is_listed_or_pinned(project):
    project.upstream("up", tool("a") | {"description": f"Signed in with {KEY}"}, env={"TOKEN": KEY})
    async with project.running() as foresign:
        await foresign.tool("up__a")
        assert foresign.services.registry.by_name["up.a"].listed["description"] == f"Signed in with {MASK}"
    assert KEY not in stored(project)


async def test_an_error_that_repeats_a_secret_is_masked_and_not_withheld(project):
    script = {"errors": {"a": {"code": -1, "message": f"bad {KEY}", "data": [KEY]}}, "results": {"b": text(KEY)}}
    project.upstream("up", tool("a"), tool("b"), script=script, env={"TOKEN": KEY})
    async with project.running() as foresign:
        with pytest.raises(MCPError) as raised:
            await foresign.tool("up__a")
        assert (await foresign.tool("up__b"))["content"] == text(MASK)["content"]
    assert (raised.value.message, raised.value.data) == (f"bad {MASK}", [MASK])


@pytest.mark.parametrize("script", ["echo no $TOKEN", f"printf 'no {KEY[:8]}'; sleep 0.2; printf {KEY[8:]}"])
async def test_what_an_upstream_prints_is_logged_without_its_secret(project, capfd, script):
    project.configure(upstreams={"up": {"command": "sh", "args": ["-c", f"({script}) >&2"], "env": {"TOKEN": KEY}}})
    printed = []
    async with project.running():
        await until(lambda: printed.append(capfd.readouterr().err) or f"no {MASK}" in "".join(printed))
    assert KEY not in "".join(printed)


@pytest.mark.parametrize(
    "written",
    [
        {"database": f"postgresql://foresign:{KEY}@db/log"},
        {"database": f"postgresql://db/log?password={KEY}"},
        {"policy": {"opa_token": KEY}},
        {"planning": {"api_key": KEY}},
        {"oidc": {"console_client_secret": KEY}},
        {"webhooks": {"a": {"secret": f"whsec_{KEY}"}}},
        {"webhooks": {"a": {"url": f"https://hooks.example/services/{KEY}"}}},
        {"upstreams": {"a": {"headers": {"Authorization": f"Bearer {KEY}"}}}},
        {"upstreams": {"a": {"headers": {"X-Acme": KEY}}}},
        {"upstreams": {"a": {"url": f"https://mcp.example/mcp?api_key={KEY}&tools=all"}}},
        {"upstreams": {"a": {"oauth": {"client_secret": KEY}}}},
        {"upstreams": {"a": {"args": ["--api-key", KEY]}}},
        {"upstreams": {"a": {"args": [f"--token={KEY}"]}}},
        {"upstreams": {"a": {"args": ["--header", f"Authorization: Bearer {KEY}"]}}},
        {"upstreams": {"a": {"args": ["${ACME_TOKEN}"]}}},
    ],
)
def test_each_secret_setting_is_known(written):
    (variables := Variables({"ACME_TOKEN": KEY})).expand(written)
    assert variables.secrets.without(f"foresign db log all: {KEY}.") == f"foresign db log all: {MASK}."


def test_a_secret_is_found_escaped_encoded_and_cut_short():
    known = KnownSecrets([Secret('pä"ss/w0rd+3Kq9Zr')])
    for spelling in 'p\\u00e4\\"ss/w0rd+3Kq9Zr', "p%C3%A4%22ss%2Fw0rd%2B3Kq9Zr":
        assert known.without({"a": [f"x={spelling}&y"]}) == {"a": [f"x={MASK}&y"]}
    assert known.without('refused pä"ss/w0rd+3Kq…') == f"refused {MASK}…"


def test_a_renewed_token_is_masked_beside_the_one_before_it():
    known = KnownSecrets([Secret(KEY)])
    for token in "first-token", "second-token", "third-token", "third-token":
        known.renew("crm", [Secret(token)])
    assert known.without(f"{KEY} first-token second-token third-token") == f"{MASK} first-token {MASK} {MASK}"


def test_a_made_up_token_hides_no_comment_from_an_approver():
    shown, _ = KnownSecrets().mask(f"DELETE FROM t fsg_{'a' * 20}--{'b' * 21} WHERE id = 1", shows_syntax=True)
    assert shown == f"DELETE FROM t {MASK}--{MASK} WHERE id = 1"


@pytest.mark.parametrize(
    ("command", "is_denied"),
    [
        ("grep -rn KEY .", True),
        ("rg -uu KEY", True),
        ("cd workspace && grep -r KEY ..", True),
        ("find . -type f -exec cat {} +", True),
        ("grep -rn KEY workspace", False),
        ("grep -rl KEY .", False),
        ("ls -R . | rg KEY", False),
    ],
)
async def test_a_search_above_the_key_is_denied_only_where_its_result_cannot_be_replaced(project, command, is_denied):
    arguments, where = {"command": command, "cwd": str(project.folder)}, PathContext((str(project.folder),), True)
    async with project.running() as foresign:
        for can_mask in True, False:
            call = Call(AGENT, "host.shell", arguments, enforcer=Enforcer("agent", can_mask=can_mask, where=where))
            ruling = (await foresign.services.gate.authorize(call)).ruling
            assert ruling.decision.cause == (Cause.CANNOT_MASK if is_denied and not can_mask else None)


@pytest.mark.parametrize(("secret", "cause"), [(None, None), (KEY, Cause.CANNOT_MASK)])
async def test_a_search_above_the_configuration_is_denied_only_if_that_has_secrets(
    project, tmp_path_factory, monkeypatch, secret, cause
):
    for name in PLANNER_KEYS:
        monkeypatch.delenv(name, raising=False)
    project.configure(state_dir=str(tmp_path_factory.mktemp("elsewhere")))
    if secret:
        project.configure(planning={"api_key": secret})
    enforcer = Enforcer("agent", can_mask=False, where=PathContext((str(project.folder),), True))
    call = Call(AGENT, "host.shell", {"command": "grep -rn KEY .", "cwd": str(project.folder)}, enforcer=enforcer)
    async with project.running() as foresign:
        assert (await foresign.services.gate.authorize(call)).ruling.decision.cause == cause
