"""A tool is hidden when every call to it is sure to be denied, and only then."""

from dataclasses import replace

from foresign.model.principal import Principal
from foresign.server.tools import Tools
from tests.rig import AGENT, tool

CEDAR = """
permit (principal, action in [Action::"calc.open", Action::"calc.banned", Action::"calc.capped"], resource);
permit (principal, action == Action::"calc.sum", resource) when { context.input.a == 1 };
permit (principal, action == Action::"calc.admin", resource) when { principal in Group::"ops" && context.input.a > 0 };
permit (principal, action == Action::"calc.nightly", resource) when { context.time.hour == 25 };
forbid (principal, action == Action::"calc.banned", resource);
forbid (principal, action == Action::"calc.capped", resource) unless { context.input has a };
"""
REGO = """package foresign
default allow := false
allow if input.capability.name in {"calc.open", "calc.banned", "calc.capped"}
allow if { input.capability.name == "calc.sum"; input.arguments.a == 1 }
allow if { input.capability.name == "calc.admin"; "ops" in input.principal.groups; input.arguments.a > 0 }
allow if { input.capability.name == "calc.nightly"; input.time.hour == 25 }
deny contains "banned" if input.capability.name == "calc.banned"
deny contains "capped" if { input.capability.name == "calc.capped"; not input.arguments.a }
"""


async def test_what_is_listed_and_what_then_runs(either):
    either.policy(cedar=CEDAR, rego=REGO)
    calc = either.upstream("calc", *map(tool, ["open", "sum", "admin", "nightly", "banned", "capped", "unnamed"]))
    ops = replace(AGENT, principal=Principal("olga", frozenset({"ops"})))
    async with either.running() as foresign:
        for caller, more in [(AGENT, set()), (ops, {"admin"})]:
            expected = {f"calc.{name}" for name in {"open", "sum", "nightly", "capped", *more}}
            listed = [it["name"] for it in await Tools(foresign.services).definitions(caller)]
            inspected = await foresign.report("chaoscore_inspect", target="capabilities", caller=caller)
            assert {name.replace("__", ".") for name in listed if not name.startswith("chaoscore_")} == expected
            assert {it["name"] for it in inspected["capabilities"]} == expected
        await foresign.report("calc__sum", a=1)
        assert "no rule allows calc.sum" in await foresign.error("calc__sum", a=2)
        assert "Denied" in await foresign.error("calc__banned")
    assert calc.calls == [{"a": 1}]
