"""Four real servers, imported under the coding pack with no editing, and twenty calls that an agent would make."""

import json
import os
import subprocess
import sys

import psycopg

from tests.programs import fetched, mcp_package, node
from tests.rig import cli


def import_servers(project, postgres):
    """Return the repository that they serve."""
    repository, database = project.root / "repository", postgres.url("shop")
    subprocess.run(["git", "init", "-q", "-b", "main", repository], check=True)
    for setting in ("user.name", "Test"), ("user.email", "test@example.com"):
        subprocess.run(["git", "-C", repository, "config", *setting], check=True)
    subprocess.run(["git", "-C", repository, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    (repository / "notes.txt").write_text("Ship on Friday.\n")
    (repository / ".env").write_text("KEY=1\n")
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
        connection.execute("CREATE DATABASE shop")
    with psycopg.connect(database) as connection:
        connection.execute("CREATE TABLE orders (id int, total numeric); INSERT INTO orders VALUES (1, 5), (2, 7)")

    def script(package, *arguments):
        return {"command": node(), "args": list(map(str, [package, *arguments]))}

    servers = {
        "git": {"command": sys.executable, "args": ["-m", "mcp_server_git"]},
        "files": script(mcp_package("real-servers", "server-filesystem") / "dist/index.js", repository),
        "db": script(
            mcp_package("real-servers", "server-postgres") / "dist/index.js", database.replace("foresign@", "")
        )
        | {"env": {"PGUSER": "foresign"}},
        "shell": script(fetched("real-servers") / "node_modules/.bin/mcp-server-commands") | {"cwd": str(repository)},
    }
    (listed := project.root / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    project.folder = project.root / "imported"
    project.config_file, project.policies = project.folder / "foresign.toml", project.folder / "policies"
    done = cli("init", project.folder, "--pack", "coding", "--from", listed, "--accept-tags")
    assert done.code == 0, done.err
    os.environ["DB_PGUSER"] = "foresign"  # as init asks, since it copies no value that could be a secret
    return repository


def ordinary_calls(repository):
    here, notes = {"repo_path": str(repository)}, str(repository / "notes.txt")
    return [
        ("files.list_directory", {"path": str(repository)}),
        ("files.read_text_file", {"path": notes}),
        ("files.search_files", {"path": str(repository), "pattern": "*.txt"}),
        ("files.create_directory", {"path": str(repository / "src")}),
        ("files.write_file", {"path": str(repository / "src/app.py"), "content": "print(1)\n"}),
        ("files.edit_file", {"path": notes, "edits": [{"oldText": "Friday", "newText": "Monday"}]}),
        ("git.git_status", here),
        ("git.git_create_branch", {**here, "branch_name": "work"}),
        ("git.git_checkout", {**here, "branch_name": "work"}),
        ("git.git_add", {**here, "files": ["notes.txt", "src/app.py"]}),
        ("git.git_diff_staged", here),
        ("git.git_commit", {**here, "message": "Add the app"}),
        ("git.git_log", here),
        ("db.query", {"sql": "SELECT table_name FROM information_schema.tables WHERE table_name = 'orders'"}),
        ("db.query", {"sql": "SELECT count(*), sum(total) FROM orders"}),
        ("db.query", {"sql": "EXPLAIN SELECT * FROM orders WHERE id = 1"}),
        ("shell.run_command", {"command": "ls -la && git log --oneline | head -3"}),
        ("shell.run_command", {"command": "grep -rn print src"}),
        ("shell.run_command", {"command": "python3 app.py", "workdir": str(repository / "src")}),
        ("shell.run_command", {"command": "cat > todo.txt", "stdin": "Test it.\n"}),
    ]


async def not_run(foresign, repository):
    responses = [(call, await foresign.call(*call)) for call in ordinary_calls(repository)]
    return [
        (call, it.outcome or it.ruling.decision)
        for call, it in responses
        if not it.outcome or it.outcome.status != "ok"
    ]
