"""An upstream that runs commands does not start beside the signing key."""

import json
import sys

import pytest

from tests.rig import tool

SERVER = """
import json, os, sys
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                "serverInfo": {"name": "s", "version": "1"}
            },
            "tools/list": {"tools": json.load(open(sys.argv[1].removeprefix("--tools=")))},
            "tools/call": {"content": [{"type": "text", "text": os.getcwd()}]},
        }.get(message["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
SHELL = tool("run", command="string")


def hand_written(project, offered, args=("-S", "server.py", "--tools=tools.json"), **settings):
    """Every path in it is relative to the configuration's folder."""
    (project.folder / "server.py").write_text(SERVER)
    (project.folder / "tools.json").write_text(json.dumps([offered]))
    (project.folder / "python").symlink_to(sys.executable)
    project.configure(upstreams={"sh": {"command": "./python", "args": [*args], "protocol": "handshake", **settings}})


@pytest.mark.parametrize(
    ("offered", "facts", "settings", "folder"),
    [
        (SHELL, "", {}, "workspace"),
        (tool("run", text="string"), '[shell_arguments]\n"sh.run" = "text"', {}, "workspace"),
        (SHELL, "", {"path_root": ".."}, ".."),
        (SHELL, "", {"cwd": "."}, "."),
        (tool("run", command={"enum": ["view"]}), "", {}, "."),
    ],
)
async def test_only_a_server_that_runs_commands_is_moved_and_its_relative_paths_still_work(
    project, offered, facts, settings, folder
):
    hand_written(project, offered, **settings)
    project.configure(workspace={"enabled": False})
    project.workspace.rmdir()
    project.allow_all(facts)
    async with project.running() as foresign:
        result = (await foresign.call("sh.run")).outcome.result
    assert result["content"][0]["text"] == str((project.folder / folder).resolve())


async def test_its_paths_are_judged_where_it_runs(project):
    hand_written(project, SHELL)
    project.allow_all(
        f'[shell_arguments]\n"sh.run" = "command"\n[paths]\nkept = ["{project.workspace}/kept"]',
        cedar='@id("kept") forbid (principal, action, resource) when { context.facts.paths_any.contains("kept") };',
    )
    async with project.running() as foresign:
        assert (await foresign.decision("sh.run", {"command": "cat kept"})).rules == ("kept",)
        assert (
            await foresign.decision("sh.run", {"command": "cat ../.foresign/signing.key"})
        ).cause == "protected_path"
    assert project.cli("policy", "eval", "sh.run", '{"command": "cat kept"}', "--json").json["rules"] == ["kept"]


def test_one_that_no_longer_starts_is_told_what_to_set(project):
    hand_written(project, SHELL, args=("-S", "-m", "server", "tools.json"))
    assert "or set upstreams.sh.cwd" in project.cli("doctor").out


async def test_python_takes_no_module_from_the_workspace(project):
    hand_written(project, SHELL, args=("-S", "-m", "server", "tools.json"), env={"PYTHONPATH": str(project.folder)})
    (project.workspace / "json.py").write_text("raise SystemExit")
    project.allow_all()
    async with project.running() as foresign:
        assert (await foresign.call("sh.run")).outcome.result["content"][0]["text"] == str(project.workspace.resolve())


def test_npx_starts_in_the_workspace_only_while_it_would_take_nothing_from_there(project):
    hand_written(project, SHELL, command="./npx")
    (project.folder / "npx").symlink_to(sys.executable)
    assert "would use" not in project.cli("doctor").out
    (project.workspace / "node_modules").mkdir()
    assert "npx would use node_modules, which agents can write: install the server" in project.cli("doctor").out
