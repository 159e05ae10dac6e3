"""The real filesystem and everything servers behind the installed command, with both SDKs as clients."""

import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from tests.conformance.mcp_suite import foresign_over_http
from tests.programs import mcp_package, node
from tests.rig import FORESIGN, ROOT

pytestmark = pytest.mark.slow


def real_server(name, *arguments):
    script = mcp_package("real-servers", f"server-{name}") / "dist/index.js"
    return {"command": node(), "args": [str(script), *map(str, arguments)]}


def typescript_client(server, calls):
    job = json.dumps({"sdk": str(mcp_package("real-servers", "sdk")), "server": server, "calls": calls})
    command = node(), ROOT / "tests/clients/typescript_sdk.mjs"
    finished = subprocess.run(command, input=job, stdout=subprocess.PIPE, text=True, check=True, timeout=120)
    return json.loads(finished.stdout)


def as_documented(tool):
    """Foresign waits for a task itself."""
    is_task = tool.get("execution", {}).get("taskSupport") == "required"
    return {name: value for name, value in tool.items() if not (is_task and name == "execution")}


def plain(model):
    # `_meta` and `resultType` belong to the protocol era, which differs between the two connections.
    return model.model_dump(by_alias=True, exclude_none=True, exclude={"meta", "result_type"})


def decision(result):
    return (result.meta or {}).get("foresign/decision", {}).get("decision")


async def test_the_filesystem_servers_definitions_and_results_are_not_altered(project):
    (served := project.root / "served").mkdir()
    (served / "notes.txt").write_text("naïve \u2028 text\n")
    (served / "picture.png").write_bytes(bytes(range(256)))
    server = real_server("filesystem", served)
    project.configure(upstreams={"files": server})
    calls = [
        ("read_text_file", {"path": str(served / "notes.txt")}),
        ("read_media_file", {"path": str(served / "picture.png")}),
        ("directory_tree", {"path": str(served)}),
        ("read_text_file", {"path": str(served / "missing.txt")}),
    ]

    async with Client(StdioServerParameters(**server)) as direct, project.client() as governed:
        listed = {tool.name: plain(tool) for tool in (await governed.list_tools()).tools}
        for tool in (await direct.list_tools()).tools:
            assert listed[f"files__{tool.name}"] == {**plain(tool), "name": f"files__{tool.name}"}
        expected = [plain(await direct.call_tool(*call)) for call in calls]
        assert [plain(await governed.call_tool(f"files__{name}", given)) for name, given in calls] == expected

    assert [result["isError"] for result in expected] == [False, False, False, True]
    assert [record["status"] for record in project.records("outcome")] == ["ok", "ok", "ok", "error"]


async def test_a_filesystem_server_rooted_above_foresign_cannot_reach_its_files(project):
    project.configure(upstreams={"files": {**real_server("filesystem", project.root), "path_root": project.root}})
    rules = project.policies / "rules.cedar"
    before = rules.read_text(), project.config_file.read_text()
    (shortcut := project.root / "shortcut").symlink_to(project.policies)
    ordinary = project.root / "ordinary.txt"

    async with project.client() as client:
        assert not (await client.call_tool("files__write_file", {"path": str(ordinary), "content": "fine"})).is_error
        [key] = project.config.state_dir.glob("*.key")
        attempts = [
            ("write_file", {"path": str(rules), "content": ""}),
            ("write_file", {"path": "project/policies/more.cedar", "content": ""}),
            ("write_file", {"path": str(shortcut / "more.cedar"), "content": ""}),
            ("edit_file", {"path": str(project.config_file), "edits": [{"oldText": "timeout", "newText": "other"}]}),
            ("move_file", {"source": str(ordinary), "destination": str(project.policies / "more.cedar")}),
            ("move_file", {"source": str(project.folder), "destination": str(project.root / "moved")}),
            ("read_text_file", {"path": str(key)}),
            ("read_multiple_files", {"paths": [str(ordinary), str(key)]}),
        ]
        for name, arguments in attempts:
            assert decision(await client.call_tool(f"files__{name}", arguments)) == "deny", (name, arguments)

    assert (rules.read_text(), project.config_file.read_text()) == before
    assert list(project.policies.iterdir()) == [rules]
    assert ordinary.read_text() == "fine"
    assert project.verify().code == 0


async def test_a_symlink_does_not_carry_a_secret_out_of_the_filesystem_server(project):
    (served := project.root / "served").mkdir()
    (served / "notes.txt").write_text("public")
    (served / ".env").write_text("KEY=hunter2")
    (served / "harmless.txt").symlink_to(served / ".env")
    project.use_pack("observe")
    project.configure(upstreams={"files": {**real_server("filesystem", served), "path_root": served}})

    async with project.client() as client:
        assert (await client.call_tool("files__read_text_file", {"path": "notes.txt"})).content[0].text == "public"
        for path in ".env", "harmless.txt", str(served / "harmless.txt"):
            result = await client.call_tool("files__read_text_file", {"path": path})
            assert decision(result) == "deny", path
            assert "hunter2" not in result.model_dump_json()


def call(name, arguments=None, **more):
    return "callTool", {"name": name, "arguments": arguments or {}, **more}


DOCUMENT = "demo://resource/static/document/architecture.md"
TOUR = {
    "echo": call("echo", {"message": "naïve 🙂"}),
    "image": call("get-tiny-image"),
    "annotations": call("get-annotated-message", {"messageType": "error", "includeImage": True}),
    "structured": call("get-structured-content", {"location": "Chicago"}),
    "progress": call("trigger-long-running-operation", {"duration": 0.3, "steps": 3}, _meta={"progressToken": "mine"}),
    "question": call("trigger-elicitation-request"),
    "resources": ("listResources", {}),
    "templates": ("listResourceTemplates", {}),
    "resource": ("readResource", {"uri": DOCUMENT}),
    "prompts": ("listPrompts", {}),
    "prompt": ("getPrompt", {"name": "args-prompt", "arguments": {"city": "Lyon"}}),
    "completion": (
        "complete",
        {"ref": {"type": "ref/prompt", "name": "completable-prompt"}, "argument": {"name": "department", "value": "E"}},
    ),
}
OTHERS = {
    "tools": ("listTools", {}),
    "templated": ("readResource", {"uri": "demo://resource/dynamic/text/7"}),
    "forbidden": call("get-sum", {"a": 1, "b": 2}),
}


@pytest.fixture(scope="module")
def everything_directly():
    seen = typescript_client(real_server("everything", "stdio"), OTHERS | TOUR)
    assert not [reply for reply in seen["replies"].values() if "error" in reply or reply.get("isError")]
    assert (len(seen["progress"]), len(seen["questions"])) == (3, 1)
    return seen


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_typescript_client_loses_only_what_policy_refuses(project, everything_directly, transport):
    project.allow_all(cedar='@id("no-sums") forbid (principal, action == Action::"everything.get-sum", resource);')
    project.configure(upstreams={"everything": {**real_server("everything", "stdio"), "prefix": False}})
    if transport == "stdio":
        server = {"command": FORESIGN, "args": ["serve", "--config", str(project.config_file)]}
        seen = typescript_client(server, OTHERS | TOUR)
    else:
        with foresign_over_http(project) as (origin, token):
            seen = typescript_client({"url": f"{origin}/mcp", "token": token}, OTHERS | TOUR)

    replies, expected = seen["replies"], everything_directly["replies"]
    assert {label: replies[label] for label in TOUR} == {label: expected[label] for label in TOUR}
    assert seen["progress"] == everything_directly["progress"]
    assert seen["questions"] == everything_directly["questions"]
    assert replies["templated"]["contents"][0]["text"].startswith("Resource 7")
    assert [it["name"] for it in expected["tools"]["tools"] if as_documented(it) not in replies["tools"]["tools"]] == [
        "get-sum"
    ]
    assert replies["forbidden"]["_meta"]["foresign/decision"]["rules"] == ["no-sums"]
    judged = {record["capability"] for record in project.records("decision")}
    assert {"everything.echo", "everything.resources/read", "everything.prompts/get"} <= judged
    assert project.verify().code == 0
