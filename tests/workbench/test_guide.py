"""The policy guide's examples, as they are printed."""

import re

import pytest

from tests.rig import ROOT, tool

EXAMPLES = dict(re.findall(r"^### (.+)\n((?:(?!### ).*\n)+)", (ROOT / "docs/policy.md").read_text(), re.MULTILINE))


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
