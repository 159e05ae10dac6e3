"""The emergency stop."""

from dataclasses import replace

import pytest

from foresign.model.principal import Principal
from tests.rig import AGENT, tool

OTHER = replace(AGENT, principal=Principal("other"))


@pytest.mark.parametrize(
    ("options", "still_run"),
    [
        ((), [False, False, False]),
        (("--principal", "agent"), [False, False, True]),
        (("--upstream", "a"), [False, True, False]),
    ],
)
async def test_a_pause_stops_the_very_next_call_that_it_covers(project, options, still_run):
    project.upstream("a", tool("go"))
    calls = [("a.go", {}, AGENT), ("workspace.list_files", {}, AGENT), ("a.go", {}, OTHER)]
    async with project.running() as foresign:
        assert (await foresign.call("a.go")).outcome
        assert project.cli("pause", *options, "--reason", "drill").code == 0
        assert [bool((await foresign.call(*call)).outcome) for call in calls] == still_run
        assert "drill" in (await foresign.execute(("a.go", {})))["steps"][0]["error"]
        assert project.cli("pause", "--list").out.endswith(": drill\n")
        resumed = project.cli("resume", *options)
        assert (resumed.code, resumed.out.startswith("Resumed: ")) == (0, True)
        assert all([(await foresign.call(*call)).outcome for call in calls])
    assert [record["event"] for record in project.records("pause")] == ["paused", "resumed"]


def test_a_slip_never_looks_like_success(project):
    project.upstream("bank")
    assert "did you mean 'bank'" in project.cli("pause", "--upstream", "bnak").err
    assert "never made a call" in project.cli("pause", "--principal", "agnet").err
    assert project.cli("resume", "--principal", "").code == 2
    assert (project.cli("resume").code, project.cli("pause", "--list", "--json").json[0]["target"]) == (
        1,
        "principal agnet",
    )
