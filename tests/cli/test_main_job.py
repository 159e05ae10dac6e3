"""The main job, from a wheel, with an empty configuration but for two real servers."""

import json
import subprocess
import sys
import zipfile

import pytest
from mcp import Client, StdioServerParameters

from tests.programs import mcp_package, node
from tests.rig import ROOT, toml

pytestmark = pytest.mark.slow

TOKEN = "ghp_" + "Zk3vQ9mXw2LpR7tY" * 2 + "4bNc"


async def test_a_read_is_masked_a_secret_denied_a_held_call_run_once_and_the_export_verified(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    environment = {"PYTHONPATH": str(tmp_path / "site"), "PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    (folder := tmp_path / "gateway").mkdir()
    (repository := tmp_path / "shop").mkdir()

    def run(*command, cwd=folder):
        return subprocess.run(command, cwd=cwd, env=environment, check=True, capture_output=True, text=True).stdout

    def foresign(*arguments):
        return run(sys.executable, "-m", "foresign", *arguments)

    run("git", "init", "-q", cwd=repository)
    (repository / "notes.txt").write_text(f"Deploy with {TOKEN} on Friday.\n")
    (repository / ".env").write_text("DB_PASSWORD=made-up-for-this-test\n")
    run("git", "add", "notes.txt", cwd=repository)

    assert run(sys.executable, "-c", "import foresign; print(foresign.__file__)").startswith(str(tmp_path / "site"))
    foresign("init")
    files = [mcp_package("real-servers", "server-filesystem") / "dist/index.js", repository]
    git = ["-m", "mcp_server_git", "--repository", repository]
    servers = {"files": {"command": node(), "args": files}, "git": {"command": sys.executable, "args": git}}
    (folder / "foresign.toml").write_text(f"upstreams = {toml(servers)}\n")
    facts = folder / "policies/facts.toml"
    facts.write_text(facts.read_text().replace("read = [", 'read = ["files.read_text_file",'))

    serve = StdioServerParameters(command=sys.executable, args=["-m", "foresign", "serve"], cwd=folder, env=environment)
    async with Client(serve) as client:
        read = await client.call_tool("files__read_text_file", {"path": str(repository / "notes.txt")})
        assert read.content[0].text == "Deploy with [redacted:credential] on Friday.\n"

        denied = await client.call_tool("files__read_text_file", {"path": str(repository / ".env")})
        assert denied.meta["foresign/decision"]["rules"] == ["no-secrets"]

        commit = "git__git_commit", {"repo_path": str(repository), "message": "Add notes"}
        foresign("approvals", "approve", (await client.call_tool(*commit)).meta["foresign/decision"]["approvalId"])
        assert [bool((await client.call_tool(*commit)).is_error) for _ in range(2)] == [False, True]
    assert run("git", "log", "--format=%s", cwd=repository) == "Add notes\n"

    foresign("audit", "export", "-o", tmp_path / "log.jsonl")
    assert "Verified" in foresign("audit", "verify", tmp_path / "log.jsonl", "--key", foresign("audit", "key").strip())
    export = (tmp_path / "log.jsonl").read_text()
    assert json.dumps("Deploy with [redacted:credential] on Friday.")[1:-1] in export
    assert [secret for secret in (TOKEN, "made-up-for-this-test") if secret in export] == []
