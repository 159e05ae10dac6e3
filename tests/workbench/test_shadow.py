"""policy.shadow_dir, and foresign policy shadow"""

import os
import signal
import subprocess

import pytest

from foresign.errors import FileError
from foresign.workbench.shadow import supervisor
from tests.console.visitor import person, visiting
from tests.gate.test_history import BUDGET
from tests.rig import ALLOW_ALL, tool, until
from tests.workbench.test_replay import candidate

pytestmark = pytest.mark.slow

NO_LARGE = {
    "cedar": '@id("large") forbid (principal, action, resource == Server::"bank") when { context.input.amount > 5 };',
    "rego": 'deny contains "large" if input.arguments.amount > 5',
}


def shadow(project, facts="", **rules):
    project.configure(policy={"shadow_dir": (folder := candidate(project, facts, **rules))})
    project.upstream("bank", tool("pay", amount="integer", pin="string"))
    return folder


def report(project):
    return project.cli("policy", "shadow", "--json").json


async def pay(foresign, *amounts):
    return [(await foresign.call("bank.pay", {"amount": it})).ruling for it in amounts]


@pytest.mark.each_database
async def test_it_shows_where_it_differs_and_decides_nothing(either):
    shadow(either, **NO_LARGE)
    for _ in range(2):
        async with either.running() as foresign:
            small, large, malformed = await pay(foresign, 1, 9, "x")
    assert (small.allowed, large.allowed, malformed.allowed) == (True, True, False)
    found = report(either)
    assert (found["judged"], list(found["skipped"].values()), len(found["changed"])) == (4, [2], 2)
    wanted = {
        "record": large.record,
        "kind": "newly_denied",
        "before": "allow",
        "after": "deny",
        "after_rules": ["large"],
    }
    assert wanted.items() <= found["changed"][1].items()
    assert either.cli("policy", "shadow").out.startswith("Newly denied: 2 calls")


async def test_it_may_be_in_the_other_language_and_the_console_shows_it(project):
    folder = shadow(project)
    (folder / "rules.cedar").unlink()
    (folder / "rules.rego").write_text(ALLOW_ALL["rego"] + NO_LARGE["rego"])
    token = person(project, "ada", "auditors")
    async with project.over_http() as foresign, visiting(foresign.url, token) as visitor:
        [ruling] = await pay(foresign, 9)
        await until(lambda: report(project)["changed"])
        page = (await visitor.get("/console/policy")).text
        assert ("Newly denied" in page, f'href="/console/records/{ruling.record}"' in page) == (True, True)


async def test_it_sees_secret_arguments_and_stores_none(either):
    secret = '[secret_arguments]\n"bank.pay" = ["pin"]'
    either.allow_all(secret)
    shadow(
        either,
        secret,
        cedar='forbid (principal, action, resource) when { context.input has pin && context.input.pin like "zebra*" };',
        rego='require_approval contains {"id": "x", "approvers": input.arguments.pin, "reason": "y"} if true',
    )
    async with either.running() as foresign:
        await foresign.call("bank.pay", {"pin": "zebra-9174"})
    assert len(report(either)["changed"]) == 1
    assert [it for it in either.config.state_dir.rglob("*") if it.is_file() and b"zebra-9174" in it.read_bytes()] == []


async def test_it_works_out_facts_and_history_that_the_pack_in_force_does_not(project):
    shadow(
        project,
        BUDGET + '\n[paths]\nsecret = ["**/.env"]',
        cedar="""forbid (principal, action, resource) when { context.facts.paths_any.contains("secret") ||
            context.history.counters.paid.greaterThan(decimal("10.0")) };""",
    )
    (project.workspace / "innocent").symlink_to(".env")
    async with project.running() as foresign:
        rulings = [
            (await foresign.call("workspace.read_file", {"path": "innocent"})).ruling,
            *await pay(foresign, 6, 6),
        ]
    found = report(project)
    assert ([it["record"] for it in found["changed"]], found["retraced"]) == ([it.record for it in rulings[::2]], 3)


async def test_a_broken_pack_is_counted_and_a_mended_one_is_loaded(project):
    shadow(project, cedar="forbid (")
    async with project.running() as foresign:
        assert (await pay(foresign, 9))[0].allowed
        await until(lambda: report(project)["skipped"] == {"the shadow pack cannot be loaded": 1})
        assert "rules.cedar" in report(project)["problem"]
        assert "FAIL  shadow: " in project.cli("doctor").out
        candidate(project, **NO_LARGE)
        await until(lambda: not report(project)["problem"])
        await pay(foresign, 9)
    assert (len(report(project)["changed"]), report(project)["missed"]) == (1, 1)
    assert "1 call came while no version" in project.cli("policy", "shadow").out


def shadow_process():
    listed = subprocess.check_output(
        ["ps", "-A", "-o", "ppid=,pid=,args="], text=True, env={"PATH": os.defpath, "COLUMNS": "999"}
    )
    [found] = [it.split() for it in listed.splitlines() if it.split()[0] == str(os.getpid()) and "shadow.judge" in it]
    return int(found[1])


async def test_a_stuck_pack_holds_up_no_call_and_every_call_is_accounted_for(project, monkeypatch):
    shadow(project, **NO_LARGE)
    monkeypatch.setattr(supervisor, "MAX_WAITING", 3)
    async with project.running() as foresign:
        os.kill(shadow_process(), signal.SIGSTOP)
        assert all(it.allowed for it in await pay(foresign, *[9] * 10))
        os.kill(shadow_process(), signal.SIGCONT)
    found = report(project)
    assert (found["judged"], len(found["changed"]), list(found["skipped"].values())) == (3, 3, [7])


async def test_a_process_that_dies_is_replaced_and_one_that_hangs_does_not_stop_a_shutdown(project, monkeypatch):
    shadow(project, **NO_LARGE)
    monkeypatch.setattr(supervisor, "DRAIN_SECONDS", 0.3)
    async with project.running() as foresign:
        os.kill(shadow_process(), signal.SIGKILL)
        await pay(foresign, 9)
        await until(lambda: report(project)["judged"])
        os.kill(shadow_process(), signal.SIGSTOP)
        await pay(foresign, 9, 9)
    assert report(project)["skipped"] == {"the server stopped before the shadow pack reached it": 2}


def test_it_cannot_lie_inside_the_pack_in_force(project):
    assert "set policy.shadow_dir" in project.cli("policy", "shadow").err
    project.configure(policy={"shadow_dir": "policies/next"})
    with pytest.raises(FileError, match="would be in force"):
        project.config  # noqa: B018
