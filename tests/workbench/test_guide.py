"""The policy guide's examples, as they are printed."""

import json
import re

import pytest

from tests.rig import ROOT, tool

COOKBOOK = (ROOT / "docs/policy/cookbook.md").read_text()
EXAMPLES = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)+)", COOKBOOK, re.MULTILINE))


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example_is_clean_and_passes_its_cases(either, title):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", EXAMPLES[title], re.DOTALL))
    either.policy(blocks.get("toml", ""), cedar=blocks["cedar"], rego=blocks["rego"])
    either.cases(blocks["yaml"])
    catalogue = either.catalogue(
        files=[tool("read_file", ["path"], path="string")],
        bank=[tool("refund", amount="number"), tool("pay", ["amount"], amount="number")],
        mail=[tool("send", ["to"], to={"type": "array", "items": {"type": "string"}})],
    )
    for command in "check", "test":
        done = either.cli("policy", command, "--strict", "--catalogue", catalogue)
        assert done.code == 0, done.out + done.err


def test_the_guide_has_examples():
    assert len(EXAMPLES) >= 4


@pytest.mark.parametrize(
    ("page", "capability", "argument", "runs", "does_not"),
    [
        ("shell", "shell.run_command", "command", "git status && timeout 60 make", "ls $(rm -rf src)"),
        ("sql", "db.query", "sql", "SELECT 1 FROM staff", "SELECT 1 FROM hr.salaries"),
    ],
)
def test_a_page_opens_with_a_pack_that_works(either, page, capability, argument, runs, does_not):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/policy/{page}.md").read_text(), re.DOTALL)[:3])
    either.policy(blocks["toml"], cedar=blocks["cedar"], rego=blocks["rego"])
    calls = [
        (capability, {argument: runs}, "allow"),
        (capability, {argument: does_not}, "deny"),
        ("workspace.list_files", {}, "deny"),
    ]
    either.cases(
        json.dumps([{"name": "a", "capability": name, "arguments": it, "expect": effect} for name, it, effect in calls])
    )
    catalogue = either.catalogue(shell=[tool("run_command", command="string")], db=[tool("query", sql="string")])
    for command in "check", "test":
        done = either.cli("policy", command, "--strict", "--catalogue", catalogue)
        assert done.code == 0, done.out + done.err
