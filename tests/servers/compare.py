"""`make test-servers`: real servers, asked directly and through Foresign. Only the documented differences may show."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.console.test_browser import CHROMIUM
from tests.programs import bin_of, fetched, node
from tests.rig import FORESIGN, http_server
from tests.server.test_real_servers import as_documented, typescript_client


def npm(group, script, *arguments, **env):
    return {
        "command": node(),
        "args": [str(fetched(group) / "node_modules" / script), *map(str, arguments)],
        "env": env,
    }


def official(group, name, *arguments, **env):
    return npm(group, f"@modelcontextprotocol/server-{name}/dist/index.js", *arguments, **env)


def pypi(group, program, *arguments, **env):
    return {"command": str(bin_of(f"{group}-server") / program), "args": list(map(str, arguments)), "env": env}


def git(it):
    subprocess.run(["git", "init", "-q", it.folder], check=True)
    server = {"command": str(Path(sys.executable).with_name("mcp-server-git")), "args": [], "env": {}}
    return server, [
        ("git_status", {"repo_path": str(it.folder)}),
        ("git_show", {"repo_path": str(it.folder), "revision": "no"}),
    ]


def kubernetes(it):
    cluster = {
        "clusters": [{"name": "a", "cluster": {"server": it.url}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
    }
    (file := it.folder / "kubeconfig").write_text(
        json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "a", **cluster})
    )
    return npm("more-servers", "kubernetes-mcp-server/bin/index.js", "--kubeconfig", file), [("configuration_view", {})]


# Listed only to a client that offers what they need. Foresign offers it on behalf of all its callers.
FOR_OTHER_CLIENTS = ("trigger-sampling-request", "trigger-url-elicitation")
THOUGHT = {"thought": "a", "nextThoughtNeeded": False, "thoughtNumber": 1, "totalThoughts": 1}
# Each gives a server, and calls whose results depend only on their arguments.
SERVERS = {
    # The TypeScript SDK, from 1.0 on.
    "everything": lambda it: (
        official("real-servers", "everything"),
        [
            ("echo", {"message": "naïve \u2028"}),
            ("get-tiny-image", {}),
            ("get-structured-content", {"location": "Chicago"}),
        ],
    ),
    "filesystem": lambda it: (
        official("real-servers", "filesystem", it.folder),
        [
            ("write_file", {"path": "a", "content": "b"}),
            ("read_text_file", {"path": "a"}),
            ("read_text_file", {"path": "no"}),
        ],
    ),
    "memory": lambda it: (
        official("more-servers", "memory", MEMORY_FILE_PATH=str(it.folder / "memory")),
        [("read_graph", {}), ("search_nodes", {"query": "a"})],
    ),
    "thinking": lambda it: (official("more-servers", "sequential-thinking"), [("sequentialthinking", THOUGHT)]),
    "postgres": lambda it: (
        official("real-servers", "postgres", it.request.getfixturevalue("postgres").url("postgres")),
        [("query", {"sql": "SELECT 1 AS a"}), ("query", {"sql": "SELECT no"})],
    ),
    "commands": lambda it: (
        npm("real-servers", "mcp-server-commands/build/index.js"),
        [("run_command", {"command": "echo a"})],
    ),
    "playwright": lambda it: (
        npm(
            "more-servers",
            "@playwright/mcp/cli.js",
            "--headless",
            "--isolated",
            "--no-sandbox",
            "--executable-path",
            CHROMIUM,
        ),
        [("browser_evaluate", {"function": "() => 1 + 1"})],
    ),
    # The Python SDK, from 1.6 on, and FastMCP.
    "git": git,
    "time": lambda it: (
        pypi("time", "mcp-server-time", "--local-timezone", "UTC"),
        [("convert_time", {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"})],
    ),
    "fetch": lambda it: (
        pypi("fetch", "mcp-server-fetch", "--ignore-robots-txt", "--allow-private-ips"),
        [("fetch", {"url": f"{it.url}/Köln", "raw": True})],
    ),
    "sqlite": lambda it: (
        pypi("sqlite", "mcp-server-sqlite", "--db-path", it.folder / "a.db"),
        [("read_query", {"query": "SELECT 1.5 AS a"}), ("list_tables", {})],
    ),
    "duckdb": lambda it: (
        pypi(
            "duckdb", "mcp-server-motherduck", "--db-path", ":memory:", "--read-write", FASTMCP_CHECK_FOR_UPDATES="off"
        ),
        [("execute_query", {"sql": "SELECT 1 AS a"})],
    ),
    # Go.
    "kubernetes": kubernetes,
    "grafana": lambda it: (
        pypi("grafana", "mcp-grafana", GRAFANA_URL=it.url, GRAFANA_USAGE_STATS="disabled", DO_NOT_TRACK="1"),
        [("generate_deeplink", {"resourceType": "dashboard", "dashboardUid": "a"})],
    ),
}


class Place:
    def __init__(self, request, folder, url):
        self.request, self.folder, self.url = request, folder, url


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_is_the_same_through_foresign(project, request, capfd, name):
    (folder := project.root / "served").mkdir()
    with http_server(lambda _: (200, {"a": 1})) as url:
        server, tools = SERVERS[name](Place(request, folder, url))
        server = {**server, "cwd": str(folder)}
        off = {"enabled": False}
        project.configure(upstreams={name: {**server, "prefix": False}}, workspace=off, planning=off, checklist=off)
        calls = {"tools": ["listTools", {}], "prompts": ["listPrompts", {}], "resources": ["listResources", {}]}
        calls |= {f"call {n}": ["callTool", {"name": tool, "arguments": it}] for n, (tool, it) in enumerate(tools)}
        direct = typescript_client(server, calls)
        capfd.readouterr()
        governed = typescript_client({"command": FORESIGN, "args": ["serve", "-c", str(project.config_file)]}, calls)

    wanted = direct["replies"]
    assert ("error" in wanted["call 0"], wanted["call 0"].get("isError", False)) == (False, False), wanted["call 0"]
    for feature in "tools", "prompts", "resources":
        shown = {it.get("uri", it["name"]): it for it in governed["replies"].pop(feature)[feature]}
        listed = {it.get("uri", it["name"]): as_documented(it) for it in wanted.pop(feature).get(feature, ())}
        assert {name: it for name, it in shown.items() if name not in FOR_OTHER_CLIENTS} == listed
    assert governed["replies"] == wanted
    assert governed["instructions"].endswith(direct.get("instructions", ""))
    assert "validation error" not in capfd.readouterr().err
    assert len(project.records("outcome")) == len(tools)
