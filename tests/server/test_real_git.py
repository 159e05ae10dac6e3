import subprocess
import sys

import pytest

from tests.rig import execute

pytestmark = pytest.mark.slow


async def test_the_real_git_server_is_governed(either):
    (repository := either.root / "repository").mkdir()

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=repository, check=True, capture_output=True, text=True).stdout

    git("init")
    git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Start")
    (repository / "code.py").write_text("pass\n")
    (repository / ".env").write_text("KEY=1\n")
    either.use_pack()
    facts = either.policies / "facts.toml"
    tagged = facts.read_text().replace("read = [", 'read = ["git.git_status",')
    facts.write_text(tagged.replace("write = []", 'write = ["git.git_add"]'))
    either.configure(upstreams={"git": {"command": sys.executable, "args": ["-m", "mcp_server_git"]}})
    here = {"repo_path": str(repository)}

    async with either.client() as client:
        await client.call_tool("chaoscore_inspect", {"target": "providers"})
        assert "code.py" in (await client.call_tool("git__git_status", here)).content[0].text
        adds = [("git.git_add", {**here, "files": [name]}) for name in ("code.py", ".env")]
        report = await execute(client, *adds, confirmed=True)
        assert [step["status"] for step in report["steps"]] == ["succeeded", "denied"]

        commit = "git__git_commit", {**here, "message": "Add code"}
        held = (await client.call_tool(*commit)).meta["foresign/decision"]
        assert "Add code" not in git("log")
        assert either.cli("approvals", "approve", held["approvalId"]).code == 0
        assert not (await client.call_tool(*commit)).is_error

    assert git("show", "--name-only", "--format=%s").split() == ["Add", "code", "code.py"]
    assert either.verify().code == 0
