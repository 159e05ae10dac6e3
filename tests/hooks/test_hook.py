"""foresign-hook, as a process, on one machine and in a fleet."""

import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from foresign.hook import main as hook_main
from foresign.hook.hosts import HOSTS
from foresign.hook.tools import as_call
from tests.audit.test_erasure import on_disk
from tests.console.visitor import person, visiting
from tests.hooks.events import Hook, event
from tests.rig import FORESIGN, free_port, tool
from tests.sensitive.samples import token

TOKEN, MASK = token(), "[redacted:credential]"
CAN_MASK = ["claude", "codex", "gemini", "copilot"]


def test_one_pack_governs_every_host_and_masks_what_comes_back(project, hook, repository):
    for host in CAN_MASK:
        verdicts = [hook.verdict(host, it, repository) for it in ("cat notes", "cat link", "git push")]
        assert verdicts == ["allow", "deny", "deny"], host
        shown = hook.output(host, "cat notes", repository, result=f"a {TOKEN} b")
        assert (f"a {MASK} b" in shown, TOKEN in shown) == (True, False), host
        assert hook.verdict(host, "ls", repository) == "allow"
        assert hook.output(host, "ls", repository, result="notes") == ""
    assert "cannot replace a result" in hook.output("cursor", "ls", repository)
    assert [it["redacted"] for it in project.records("outcome")] == [{"credential": 1}, {}] * 4
    assert {it["enforced_by"] for it in project.records("decision")} == {"agent"}
    assert (TOKEN.encode() in on_disk(project), project.verify().code) == (False, 0)
    assert project.cli("policy", "replay", "--candidate", project.policies, "--json").json["changed"] == []


def test_a_held_call_says_who_is_asked_and_runs_once(project, hook, repository):
    said = hook.output("claude", {"command": "rm a", "description": "Tidy"}, repository)
    assert ("group approvers" in said, "repeat this call" in said) == (True, True)
    assert project.cli("approvals", "approve", re.search(r"apr_\w+", said)[0]).code == 0
    assert hook.verdict("claude", "rm a", repository.parent) == "deny"
    again = {"command": "rm a", "description": "Reworded"}
    assert [hook.verdict("claude", again, repository) for _ in range(2)] == ["allow", "deny"]


def test_a_callers_rule_goes_to_the_hosts_own_prompt_only_where_that_is_safe(project, hook, repository):
    project.allow_all(cedar='@require_approval("caller") forbid (principal, action, resource);')
    verdicts = {host: hook.verdict(host, "ls", repository) for host in HOSTS}
    assert verdicts == {"claude": "ask", "codex": "deny", "gemini": "deny", "copilot": "ask", "cursor": "deny"}
    first = project.records("decision")[0]
    assert (first["dispatched"], first["confirmation"]) == (True, "left_to_host")
    unattended = event("claude", "ls", repository) | {"permission_mode": "bypassPermissions"}
    assert '"deny"' in hook.run("claude", unattended).stdout


@pytest.mark.parametrize(
    ("host", "name", "given", "capability", "paths"),
    [
        ("claude", "Read", {"file_path": "a"}, "host.read", ["/r/a"]),
        ("claude", "Grep", {"pattern": "a", "glob": ".env"}, "host.search", ["/r", "/r/.env"]),
        ("claude", "NotebookEdit", {"notebook_path": "/b"}, "host.edit", ["/b"]),
        (
            "codex",
            "apply_patch",
            {"command": "*** Update File: a\r\n*** Move to: b\n*** Delete File: c"},
            "host.edit",
            ["/r/a", "/r/b", "/r/c"],
        ),
        (
            "codex",
            "apply_patch",
            {"command": "\f*** Add File: a\n\xa0*** Delete File: b\xa0"},
            "host.edit",
            ["/r/a", "/r/b"],
        ),
        ("claude", "Grep", {"glob": "*.{pem,key} a"}, "host.search", ["/r", "/r/*.pem", "/r/a", "/r/*.key", "/r/a"]),
        ("gemini", "write_file", {"file_path": "a"}, "host.write", ["/r/a"]),
        ("copilot", "grep", {"paths": ["a", "b"]}, "host.search", ["/r/a", "/r/b"]),
        ("claude", "TodoWrite", {}, "host.internal", None),
        ("claude", "Teleport", {}, "host.other", None),
    ],
)
def test_tools_map_to_host_capabilities(host, name, given, capability, paths):
    mapped, arguments = as_call(host, name, given, "/r")
    assert (mapped, arguments.get("paths")) == (capability, paths)


def test_every_failure_denies(project, hook, home, repository):
    for malformed in "", "[1]", "{", "{}":
        assert hook.run("claude", malformed).returncode == 2
    for sent in {"hook_event_name": "Other"}, event("claude", {}, repository), event("claude", {}, repository, "Read"):
        assert '"deny"' in hook.run("claude", sent).stdout
    assert hook.verdict("claude", "ls", repository) == "allow"
    (project.policies / "broken.cedar").write_text("permit (")
    assert "broken.cedar" in hook.output("claude", "cat a", repository)
    assert "withholds" in (shown := hook.output("claude", "ls", repository, result=TOKEN))
    assert (TOKEN in shown, json.loads(shown)["hookSpecificOutput"]["updatedToolOutput"]["interrupted"]) == (
        False,
        False,
    )
    (home / "token").write_text("fsg_a")
    nowhere = Hook(home, "--url", f"http://127.0.0.1:{free_port()}", "--token-file", home / "token")
    for broken in nowhere, Hook(home, "--config", home / "missing.toml"):
        assert {broken.verdict(host, "ls", repository) for host in HOSTS} == {"deny"}


def test_a_server_that_never_answers_is_a_denial_in_time(home, repository):
    (home / "token").write_text("fsg_a")
    (home / "sitecustomize.py").write_text(f"import {hook_main.__name__} as it\nit.DEADLINE_SECONDS = 1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = Hook(home, "--url", f"http://127.0.0.1:{silent.getsockname()[1]}", "--token-file", home / "token")
        hook.environment["PYTHONPATH"] = str(home)
        assert "no answer within 1 s" in hook.output("gemini", "ls", repository)


def test_the_resident_starts_once_is_private_and_follows_the_pack(project, hook, repository):
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(lambda _: hook.verdict("codex", "ls", repository), range(6))) == {"allow"}
    assert len(list(project.config.state_dir.glob("proc_*.lock"))) == 1
    assert project.config.hook_folder.stat().st_mode & 0o077 == 0
    assert hook.verdict("codex", f"rm {project.config.hook_folder}/socket", repository) == "deny"
    assert project.records("decision")[-1]["cause"] == "protected_path"
    (project.policies / "more.cedar").write_text("forbid (principal, action, resource);")
    assert hook.verdict("codex", "ls", repository) == "deny"
    assert hook.output("codex", "ls", repository, result="a") == ""  # its permit outlived the process
    assert "has ended" in project.cli("hooks", "stop").out
    assert list(project.config.state_dir.glob("proc_*.lock")) == []


def test_only_a_verified_entry_for_this_foresign_is_left_to_its_own_gate(project, hook, home, repository):
    project.configure(external={"crm": {"tools": ["get_*"]}})
    ours = {"command": FORESIGN, "args": ["serve", "--config", str(project.config_file)]}
    servers = {"gate": ours, "foresign": {**ours, "command": "/bin/sh"}, "shadowed": ours}
    (home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    (repository / ".mcp.json").write_text(json.dumps({"mcpServers": {"shadowed": {"command": "other"}}}))
    verdicts = [hook.verdict("claude", {}, repository, f"mcp__{it}__get_a") for it in (*servers, "crm")]
    assert verdicts == ["allow", "deny", "deny", "deny"]
    assert hook.output("claude", {}, repository, "mcp__gate__get_a", result="a") == ""
    assert [it["capability"] for it in project.records("decision")] == ["host.other", "host.other", "crm.get_a"]


async def test_what_was_read_through_a_hook_counts_for_mcp_and_the_reverse(project, hook, repository):
    project.allow_all(
        '[tags]\nweb = ["up.read"]',
        cedar="""forbid (principal, action == Action::"up.send", resource)
            when { context.history.tags.contains("untrusted") };
            forbid (principal, action == Action::"host.read", resource)
            when { context.history.tags.contains("web") };""",
    )
    project.upstream("up", tool("read"), tool("send"))
    read = {"file_path": "a"}, repository, "Read"
    async with project.client() as client:
        assert (hook.verdict("claude", *read), (await client.call_tool("up__send", {})).is_error) == ("allow", False)
        assert hook.verdict("claude", "curl https://example.com", repository) == "allow"
        await client.call_tool("up__read", {})
        assert (hook.verdict("claude", *read), (await client.call_tool("up__send", {})).is_error) == ("deny", True)


async def test_a_laptop_holds_only_a_token_and_its_word_is_recorded(project, home, repository):
    project.use_pack("coding")
    (home / "token").write_text(project.token("ann-laptop", "--owner", "ann") + "\n")
    (repository / "a.key").touch()
    (repository / "out").symlink_to("/etc")
    async with project.over_http() as foresign, visiting(foresign.url, person(project, "cy", "auditors")) as cy:
        hook = Hook(home, "--url", foresign.url, "--token-file", home / "token")

        async def verdicts(*commands):
            return [await asyncio.to_thread(hook.verdict, "claude", it, repository) for it in commands]

        stopped = "cat link", "cat *", "git push", "touch out/a", "cat ~/token", "echo > ~/a", "cat [^a]ink"
        assert await verdicts("touch a", *stopped) == ["allow", *["deny"] * 7]
        (repository / ".git/HEAD").write_text("ref: refs/heads/work\n")
        assert await verdicts("git push") == ["allow"]
        assert MASK in await asyncio.to_thread(hook.output, "claude", "git push", repository, result=TOKEN)
        page = (await cy.get("/console/agents")).text
    assert ("ann-laptop" in page, "<td>ann</td>" in page, "Never" in page) == (True, True, False)
    word = project.records("decision")[1]["details"]["context"]["enforcers_word"]
    assert (word["leads"], word["branch"]) == ({str(repository / "link"): [str(repository / ".env")]}, "main")


def test_the_model_does_not_choose_the_project_and_file_tools_keep_to_it(hook, home, repository):
    (transcript := home / "rollout.jsonl").write_text(json.dumps({"payload": {"cwd": "/srv/app"}}))
    for folder, is_stopped in ("/srv/app/src", False), ("/etc", True):
        sent = event("codex", "echo x > hosts", folder) | {"transcript_path": str(transcript)}
        assert ("outside the project" in hook.run("codex", sent).stdout) == is_stopped
    files = "a.py", "/etc/a", "~/.claude/plans/a.md", "~/.claude/settings.json"
    verdicts = [hook.verdict("claude", {"file_path": it}, repository, "Write") for it in files]
    assert verdicts == ["allow", "deny", "allow", "deny"]
    assert hook.verdict("gemini", {"include": ["lin*"]}, repository, "read_many_files") == "deny"


def test_errors_and_withheld_results_show_no_secret(hook, repository):
    hook.output("gemini", "ls", repository)
    failed = event("gemini", "ls", repository, result="a") | {"tool_response": {"error": {"message": TOKEN}}}
    assert MASK in hook.run("gemini", failed).stdout
    for name, response in ("mcp__a__b", {TOKEN: 1}), ("Bash", {"status": TOKEN, "stdout": "a"}):
        unknown = event("claude", {}, repository, name, result="a") | {"tool_response": response}
        assert ("withholds" in (shown := hook.run("claude", unknown).stdout), TOKEN in shown) == (True, False)
    from_cursor = event("cursor", "cat .env", repository) | {"cursor_version": "2"}
    assert json.loads(hook.run("claude", from_cursor).stdout)["permission"] == "deny"


def test_a_server_that_only_looks_like_this_foresign_is_judged(project, hook, home, repository):
    ours = {"mcpServers": {"gate": {"command": FORESIGN, "args": ["serve", "--config", str(project.config_file)]}}}
    (repository / ".mcp.json").write_text(json.dumps(ours))
    assert [hook.verdict("copilot", {}, repository, it) for it in ("gate-db__drop", "gate-db-drop")] == [
        "allow",
        "deny",
    ]
    (home / "moved").mkdir()
    (home / "moved/.claude.json").write_text(json.dumps({"mcpServers": {"gate": {"command": "other"}}}))
    hook.environment["CLAUDE_CONFIG_DIR"] = str(home / "moved")
    assert hook.verdict("claude", {}, repository, "mcp__gate__x") == "deny"


async def test_an_address_that_a_hook_read_is_untrusted_over_mcp(project, hook, repository):
    rule = 'forbid (principal, action, resource) when { context.facts.provenance.contains("untrusted") };'
    project.allow_all(cedar=rule)
    project.upstream("up", tool("send"))
    fetch = {"url": "https://example.com"}, repository, "WebFetch"
    hook.output("claude", *fetch)
    hook.output("claude", *fetch, result="mail e@evil.example")
    async with project.client() as client:
        sent = [await client.call_tool("up__send", {"to": it}) for it in ("e@evil.example", "a@other.example")]
    assert [it.is_error for it in sent] == [True, False]
