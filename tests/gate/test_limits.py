"""The limits in docs/reference/limits.md and `[limits]`, each at its value and just past it."""

import asyncio
import threading

import pytest

from foresign.errors import FileError, StoreError
from foresign.policy.cedar.parser import parse_rules
from foresign.policy.source import read_source
from tests.gate.test_approvals import hold
from tests.gate.test_history import flow
from tests.rig import tool

MIB = 1024 * 1024


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


ARGUMENTS = {
    4 * MIB: lambda size: {"a": "x" * (size - len('{"a":""}'))},
    32: nested,
    1000: lambda count: {"paths": list(map(str, range(count)))},
    4096: lambda length: {"path": "./" * 2000 + "a" * (length - 4000)},
    500: lambda count: {"to": list(map(str, range(count)))},
}


async def test_limits_on_arguments(project):
    flow(project)
    facts = project.policies / "facts.toml"
    facts.write_text(facts.read_text().replace("[tags]", '[tags]\nneutral = ["mail.send"]'))
    async with project.running() as foresign:
        for limit, make in ARGUMENTS.items():
            assert (await foresign.call("mail.send", make(limit))).outcome, limit
            assert f"limit of {limit}" in (await foresign.decision("mail.send", make(limit + 1))).reason


async def test_limits_on_steps_items_and_open_requests(project):
    project.allow_all(cedar='@require_approval forbid (principal, action == Action::"up.go", resource);')
    project.upstream("up", tool("go"))
    step, item = {"capability": "workspace.list_files"}, {"label": "a", "completionCriteria": "b"}
    async with project.running() as foresign:
        assert "limit of 50" in await foresign.error("chaoscore_execute", steps=[step] * 51)
        await foresign.report("chaoscore_execute", steps=[step] * 50)
        assert "100" in await foresign.error("create_plan", title="t", items=[item] * 101)
        await foresign.report("create_plan", title="t", items=[item] * 100)
        assert [(await foresign.decision("up.go", {"n": n})).cause for n in range(51)] == [None] * 50 + ["limit"]


async def test_limits_on_the_workspace(project):
    async with project.running() as foresign:
        for extra, status in (0, "ok"), (1, "error"):
            (project.workspace / "0").write_bytes(b"x" * (4 * MIB + extra))
            assert (await foresign.call("workspace.read_file", {"path": "0"})).outcome.status == status
        for count in 10_000, 10_001:
            for name in range(1 if count == 10_000 else 10_000, count):
                (project.workspace / str(name)).touch()
            assert (await foresign.report("workspace__list_files"))["truncated"] == (count > 10_000)


def test_limit_on_a_pack(project):
    room = 8 * MIB - len((project.policies / "rules.cedar").read_text())
    (project.policies / "more.cedar").write_text("/" * room)
    read_source(project.policies)
    (project.policies / "more.cedar").write_text("/" * (room + 1))
    with pytest.raises(FileError, match="limit"):
        read_source(project.policies)


@pytest.mark.parametrize(
    ("limit", "condition"),
    [(40, lambda n: "(" * (n - 1) + "true" + ")" * (n - 1)), (400, lambda n: " || ".join(["true"] * (n + 1)))],
)
def test_limits_on_a_cedar_rule(tmp_path, limit, condition):
    assert parse_rules(f"permit (principal, action, resource) when {{ {condition(limit)} }};", tmp_path, "a")
    with pytest.raises(FileError, match="at most"):
        parse_rules(f"permit (principal, action, resource) when {{ {condition(limit + 1)} }};", tmp_path, "a")


async def test_a_stalled_database_gets_a_bounded_queue(project):
    async with project.running() as foresign:
        store, stalled, release = foresign.services.store, threading.Event(), threading.Event()
        store.write_soon(lambda _: (stalled.set(), release.wait()))
        await asyncio.to_thread(stalled.wait)
        queued = [store.write(lambda _: None) for _ in range(10_001)]
        release.set()
        results = await asyncio.gather(*queued, return_exceptions=True)
    assert (results[9_990], type(results[-1])) == (None, StoreError)


async def test_only_so_many_calls_wait_for_a_person(project):
    hold(project, "approvers")
    project.configure(approvals={"wait": "1h"})
    async with project.running() as foresign:
        calls = [asyncio.create_task(foresign.tool("bank__pay")) for _ in range(257)]
        returned, waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        foresign.services.draining.set()
        await asyncio.wait(waiting)
    assert len(returned) == 1
