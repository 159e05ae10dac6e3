"""foresign demo: a real client, a real server and the real commands, in a scratch folder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import uvloop
from mcp import Client, StdioServerParameters

from foresign.errors import CheckFailedError, first_cause
from foresign.setup.project import Engine, create_project

FORESIGN = [sys.executable, "-m", "foresign"]


def demo() -> None:
    with tempfile.TemporaryDirectory(prefix="foresign-demo-") as name:
        folder = Path(name)
        config_file = create_project(folder, Engine.CEDAR, "starter")
        config_file.write_text('log_level = "warning"\n' + config_file.read_text())
        (folder / "workspace/notes.txt").write_text("Ship on Friday.")
        (folder / "workspace/.env").write_text("API_KEY=not-for-agents")
        uvloop.run(_play_the_agent(folder))
        _play_the_auditor(folder)


async def _play_the_agent(folder: Path) -> None:
    server = StdioServerParameters(
        command=sys.executable, args=[*FORESIGN[1:], "serve"], cwd=folder, env=_environment()
    )
    try:
        async with Client(server) as client:
            print("An agent calls tools through Foresign, under the starter policy.\n")
            await _step(client, "read_file", {"path": "notes.txt"}, "succeeded")
            await _step(client, "read_file", {"path": ".env"}, "denied")
            write = {"path": "todo.txt", "content": "Tag the release."}
            await _step(client, "write_file", write, "held")
            await _step(client, "write_file", write, "succeeded", confirmed=True)
            held = await _step(client, "delete_file", {"path": "notes.txt"}, "held", confirmed=True)
            _command(folder, "approvals", "approve", held["approvalId"])
            await _step(client, "delete_file", {"path": "notes.txt"}, "succeeded")
    except* CheckFailedError as failures:
        raise first_cause(failures) from None


async def _step(client: Client, tool: str, given: dict[str, str], expected: str, *, confirmed: bool = False) -> Any:
    steps = [{"capability": f"workspace.{tool}", "input": given}]
    result = await client.call_tool("chaoscore_execute", {"steps": steps, "confirmed": confirmed})
    step = result.structured_content["steps"][0]
    decision = step["policyDecision"]
    call = f"{tool} {given['path']}" + (", confirmed" if confirmed else "")
    effect = "ran" if step["success"] else f"{step['status']}: {decision['reason']}"
    print(f"  {call:<34}{decision['decision'].upper():<18}{effect}")
    if step["status"] != expected:
        raise CheckFailedError(f"the demo expected this step to be {expected}")
    return decision


def _play_the_auditor(folder: Path) -> None:
    print("\nAn auditor checks the exported log with the public key alone.\n")
    (folder / "key.txt").write_text(_run(folder, "audit", "key").stdout)
    _run(folder, "audit", "export", "-o", "log.jsonl")
    _command(folder, "audit", "verify", "log.jsonl", "--key", "key.txt")
    (folder / "altered.jsonl").write_text(
        (folder / "log.jsonl").read_text().replace(r"decision\":\"deny", r"decision\":\"allow")
    )
    _command(folder, "audit", "verify", "altered.jsonl", "--key", "key.txt", expected=1)


def _command(folder: Path, *arguments: str, expected: int = 0) -> None:
    done = _run(folder, *arguments, expected=expected)
    print(f"  $ foresign {' '.join(arguments)}\n    " + (done.stdout + done.stderr).splitlines()[0])


def _run(folder: Path, *arguments: str, expected: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([*FORESIGN, *arguments], cwd=folder, capture_output=True, text=True, env=_environment())
    if done.returncode != expected:
        raise CheckFailedError(f"`foresign {' '.join(arguments)}` exited with {done.returncode}: {done.stderr.strip()}")
    return done


def _environment() -> dict[str, str]:
    """The user's own token plays no part in the demo."""
    return {name: value for name, value in os.environ.items() if not name.startswith("FORESIGN_")}
