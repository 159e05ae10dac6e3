"""The manual's links lead somewhere, its generated pages are current, and its tutorials do what they show."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from docs.generate import PAGES, render
from tests.rig import FORESIGN, ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
DOCUMENTS = [*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("audit/*.md")]
APPROVAL_ID = re.compile(r"apr_[0-9a-f]+")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links_in(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))


def anchors_in(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_no_link_or_anchor_is_broken():
    links = [(page, path, anchor) for page in DOCUMENTS for path, anchor in links_in(page)]
    broken = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert (len(links) > 100, broken) == (True, [])


def test_no_source_file_names_a_page_that_is_gone():
    folders = [ROOT / folder for folder in ("service", "audit", "packs", "policies", "examples")]
    files = [file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".toml", ".html")]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(MANUAL) - {index.parent / path for path, _ in links_in(index)} == {index}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_generated_page_is_not_stale(page):
    assert page.read_text() == render(page), "run `make docs`"


class Reader:
    """Follows a tutorial in a scratch home. `$` lines go to a shell, and `agent>` lines to a stand-in for the agent."""

    def __init__(self, home):
        self.home = self.cwd = home
        self.env = {"HOME": str(home), "PATH": f"{Path(FORESIGN).parent}:{os.defpath}"}

    def follow(self, tutorial, agent):
        text = (ROOT / "docs/start" / tutorial).read_text().replace("/home/ann", str(self.home))
        session = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
        steps = re.findall(r"^(\$|agent>) (.+)\n((?:(?!\$ |agent> ).*\n)*)", session, re.MULTILINE)
        assert len(steps) > 10
        approval = ""
        for prompt, command, shown in steps:
            printed = self.type(APPROVAL_ID.sub(approval, command)) if prompt == "$" else agent(command)
            approval = next(iter(APPROVAL_ID.findall(printed)), approval)
            if prompt == "agent>" and not shown:
                assert printed == "", command
            assert_shows(printed, APPROVAL_ID.sub(approval, shown))

    def type(self, command):
        if command.startswith("cd "):
            self.cwd = Path(self.run(f"{command} && pwd").strip())
            return ""
        return self.run(command)

    def run(self, command, stdin=""):
        options = {"cwd": self.cwd, "env": self.env, "input": stdin, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-c", command], **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout


def assert_shows(printed, shown):
    """The lines shown are whole lines of the output, in order. `...` stands for any text."""
    remaining = iter(printed.splitlines())
    for line in shown.splitlines():
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        assert any(re.fullmatch(pattern, actual.strip()) for actual in remaining), f"{line!r} is not in:\n{printed}"


@pytest.mark.slow
def test_the_coding_agent_tutorial_does_what_it_shows(tmp_path):
    reader = Reader(tmp_path)
    (project := tmp_path / "project").mkdir()

    def claude_code(command):
        """Starts the installed hook as the host would. The command itself is never run."""
        hooks = json.loads((tmp_path / ".claude/settings.json").read_text())["hooks"]
        event = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": command, "cwd": str(project)}
        event |= {"tool_name": "Bash", "tool_input": {"command": command}}
        answer = reader.run(hooks["PreToolUse"][0]["hooks"][0]["command"], json.dumps(event))
        return answer and json.loads(answer)["hookSpecificOutput"]["permissionDecisionReason"]

    try:
        reader.follow("coding-agent.md", claude_code)
    finally:
        reader.run("foresign hooks stop --config ~/foresign/foresign.toml")


@pytest.mark.slow
def test_the_mcp_tutorial_does_what_it_shows(tmp_path):
    reader = Reader(tmp_path)
    arguments = ["serve", "--config", str(tmp_path / "gateway/foresign.toml")]

    async def call(line):
        tool, tool_arguments = line.split(" ", 1)
        async with Client(StdioServerParameters(command=FORESIGN, args=arguments, env=reader.env)) as client:
            return (await client.call_tool(tool, json.loads(tool_arguments))).content[0].text

    reader.follow("mcp-servers.md", lambda line: asyncio.run(call(line)))
