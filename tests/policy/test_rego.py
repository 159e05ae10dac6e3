import asyncio
import json
import os
import signal
import urllib.request
from pathlib import Path

import pytest

from foresign.errors import EngineError, ForesignError
from tests.programs import bin_of
from tests.rig import free_port, serving, tool, until

LIST = "workspace.list_files"


def opa_of(foresign):
    return foresign.services.reloader.pack.engines[0].opa


def pid_of(foresign):
    return opa_of(foresign)._child.process.pid  # noqa: SLF001


async def allows(foresign):
    return (await foresign.decision(LIST)).effect == "allow"


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ('allow := "false"', "must be a set or a boolean"),
        ('allow := ["yes"]', "must be a set or a boolean"),
        ("allow contains 1", "neither a string nor an object"),
        ("allow := true\ndeny[why] if why := `no`", "must be a set or a boolean"),
        ("allow := true if input.capability\nallow := false if input.principal", "multiple outputs"),
        ("allow := true\ndeny if to_number(input.capability.name) > 1", "to_number"),
        ('allow := true\nrequire_approval contains {"id": "a", "qorum": 2}', "did you mean 'quorum'"),
        ('allow := true\nrequire_approval contains {"id": "a", "quorum": 0}', "whole number"),
    ],
)
async def test_a_malformed_answer_denies_with_its_cause(rego, rules, cause):
    rego.configure(policy={"strict": False})  # the check refuses those that it can see
    rego.policy(rego=f"package foresign\n{rules}")
    async with rego.running() as foresign:
        assert not await allows(foresign)
    [record] = rego.records("decision")
    assert record["cause"] == "policy_error"
    assert cause in record["details"]["reason"]


async def test_a_message_built_from_the_call_is_a_detail_not_a_rule_id(rego):
    rego.allow_all(rego='deny contains sprintf("no to %s", [input.arguments.path])')
    async with rego.running() as foresign:
        decision = await foresign.decision(LIST, {"path": "diary"})
    assert (decision.rules, decision.reason) == (("deny",), "no to diary")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_dead_or_hung_opa_denies_until_it_is_replaced(rego, number):
    rego.configure(policy={"timeout": 1})
    async with rego.running() as foresign:
        os.kill(pid_of(foresign), number)
        assert "OPA" in (await foresign.decision(LIST)).reason
        await until(lambda: allows(foresign))
        replacement = pid_of(foresign)
    assert rego.records("decision")[0]["cause"] == "engine_down"
    with pytest.raises(ProcessLookupError):
        os.kill(replacement, 0)


async def test_the_child_has_no_environment_and_cannot_be_reconfigured(rego):
    async with rego.running() as foresign:
        for method, path in [
            ("PUT", "data/x"),
            ("DELETE", "policies/modules/0.rego"),
            ("POST", "query"),
            ("GET", "data"),
        ]:
            with pytest.raises(EngineError, match="administrative policy"):
                await opa_of(foresign).client.exchange(method, path, {})
        if (process := Path(f"/proc/{pid_of(foresign)}")).exists():
            assert (process / "environ").read_bytes() == b""
            assert (process / "cwd").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('package foresign\nallow if http.send({"url": "x"})', r"rules.rego:2: .*may not reach the network"),
        ("package foresign\nallow if opa.runtime().env", "may not reach the network"),
        ("package foresign\n\nallow { true }", r"rules.rego:3: .*opa fmt --v0-v1"),
        ("package foresign\nalow := true", "defines none of"),
        ("package other\nallow := true", "defines none of"),
        ("package system.authz\nallow := true", "reserved"),
    ],
)
async def test_an_unsafe_or_useless_pack_stops_start_up(rego, text, problem):
    rego.policy(rego=text)
    with pytest.raises(ForesignError, match=problem):
        async with rego.running():
            pass


def outside_opa(port):
    return serving(
        port, bin_of("opa") / "opa", "run", "--server", "--skip-version-check", "--addr", f"127.0.0.1:{port}"
    )


async def test_an_outside_opa_needs_no_local_one_unless_the_pack_must_be_checked(rego):
    port = free_port()
    rego.configure(policy={"opa_url": f"http://127.0.0.1:{port}", "opa_binary": "absent"})
    rego.policy(rego="package foresign\nallow := true")
    async with outside_opa(port):
        with pytest.raises(ForesignError, match="is not a program"):
            await rego.running().__aenter__()
        rego.configure(policy={"strict": False})
        async with rego.running() as foresign:
            assert await allows(foresign)


async def test_an_outside_opa_is_loaded_reloaded_and_checked_by_digest(rego):
    port = free_port()
    rego.configure(policy={"opa_url": f"http://127.0.0.1:{port}"})
    rego.policy(rego="package foresign\nallow if data.zlib.yes(1)")
    (rego.policies / "zlib.rego").write_text("package zlib\nyes(_) := true")
    with pytest.raises(ForesignError, match="cannot be reached"):
        await rego.running().__aenter__()
    async with outside_opa(port):
        foresign = await (context := rego.running()).__aenter__()
        assert await allows(foresign)
    assert not await allows(foresign)
    async with outside_opa(port):
        assert await allows(foresign)
        answer = {"digest": "another", "allow": [["boolean", True]], "deny": [], "require_approval": []}
        forged = f"package foresign_gate\nanswer := {json.dumps(answer)}".encode()
        address = f"http://127.0.0.1:{port}/v1/policies/foresign/foresign_gate.rego"
        urllib.request.urlopen(urllib.request.Request(address, forged, method="PUT")).close()
        assert "digest differs" in (await foresign.decision(LIST)).reason
        await context.__aexit__(None, None, None)


async def test_questions_asked_together_keep_their_own_answers_and_errors(rego):
    rego.allow_all(rego='deny contains "odd" if (10 / input.arguments.n) * input.arguments.n + input.arguments.n > 15')
    rego.upstream("up", tool("go"))
    async with rego.running() as foresign:
        await foresign.call("up.go", {"n": 1})
        for numbers in [1, 10] * 20, [1, 0, 10]:
            decisions = await asyncio.gather(*(foresign.decision("up.go", {"n": n}) for n in numbers))
            assert [it.cause or it.rules[0] for it in decisions] == [
                {1: "all", 10: "odd", 0: "policy_error"}[n] for n in numbers
            ]
