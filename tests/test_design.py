"""What the architecture page says about the code, where import-linter cannot see it."""

import ast
import re
import shutil
import subprocess
import sys

from foresign.facts.gather import ALL_FACTS
from tests.rig import ROOT

SOURCES = {file: file.read_text() for file in (ROOT / "service").rglob("*.py")}


def test_no_private_name_of_the_sdk_is_imported_and_sys_modules_is_left_alone():
    imports = [
        node for text in SOURCES.values() for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)
    ]
    names = [f"{it.module}.{name.name}" for it in imports if it.module.startswith("mcp") for name in it.names]
    assert (len(names) > 30, [name for name in names if "._" in name]) == (True, [])
    assert [file.name for file, text in SOURCES.items() if "sys.modules" in text or "SLF001" in text] == ["invoke.py"]


def test_every_step_that_the_gate_lists_is_marked_in_its_code():
    _, listed, code = (ROOT / "service/foresign/gate/gate.py").read_text().split('"""', 2)
    steps = re.findall(r"^ +(\d+)\. ", listed, re.MULTILINE)
    assert (len(steps) > 10, sorted(steps)) == (True, sorted(re.findall(r"  # (\d+)$", code, re.MULTILINE)))


def test_the_manual_has_each_fact_as_it_is_declared():
    manual = (ROOT / "docs/policy.md").read_text()
    assert [row for it in ALL_FACTS if (row := f"| `{it.name}` | {it.meaning} |") not in manual] == []


def test_a_new_fact_is_one_new_file(either, tmp_path):
    shutil.copytree(ROOT / "service/foresign", tmp_path / "site/foresign")
    (tmp_path / "site/foresign/facts/declared/size.py").write_text(
        "from foresign.facts.fact import WHOLE, Fact\n"
        'FACTS = [Fact("size", "How many arguments", lambda _: WHOLE, lambda it: len(it.call.arguments))]'
    )
    either.allow_all(
        cedar='@id("big") forbid (principal, action, resource) when { context.facts.size > 0 };',
        rego='deny contains "big" if input.facts.size > 0',
    )

    def policy(*arguments):
        command = [sys.executable, "-m", "foresign", "policy", *arguments, "-c", either.config_file]
        return subprocess.run(command, cwd=tmp_path / "site", capture_output=True, text=True).stdout

    assert "0 errors" in policy("check")
    assert "big (deny)" in policy("eval", "workspace.list_files", '{"path": "."}')
