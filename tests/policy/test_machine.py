"""Facts reach the machine only through `Machine`, so all that a new fact needs follows from its one file."""

import ast
import asyncio
import json
import shutil
import subprocess
import sys

import pytest
from sqlglot.dialects.dialect import Dialects

from foresign.facts.facts_file import DIALECTS
from tests.hooks.events import Hook
from tests.rig import ROOT, Running, execute, free_port, serving

NEW_FACT = """
from foresign.facts.declared.paths import paths_of
from foresign.facts.fact import BOOLEAN, Fact

def names_folder(context):
    return any(map(context.machine.is_folder, context.once(paths_of).places))

FACTS = [Fact("names_folder", "Whether some path is a folder", lambda _: BOOLEAN, names_folder)]
"""
NO_FOLDERS = '@id("no-folders") forbid (principal, action, resource) when { context.facts.names_folder };'
TEXT_ONLY = {"basename", "dirname", "expanduser", "fsdecode", "isabs", "join", "normpath", "path", "relpath", "escape"}


def test_no_fact_looks_at_the_machine_by_itself():
    looks = []
    for file in set((ROOT / "service/foresign/facts").rglob("*.py")) - {ROOT / "service/foresign/facts/machine.py"}:
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.Attribute(attr=name) if ast.unparse(node.value) in ("os", "os.path", "posixpath"):
                    looks += [(file.name, name)] * (name not in {*TEXT_ONLY, "split"})
                case ast.Name(id="open") | ast.alias(name="pathlib" | "shutil" | "subprocess" | "iglob"):
                    looks.append((file.name, ast.unparse(node)))
                case ast.Attribute(value=ast.Name(id="glob"), attr="glob" | "iglob"):
                    looks.append((file.name, ast.unparse(node)))
                case ast.ImportFrom(module="os" | "os.path" | "pathlib" | "foresign.support.disk" as module):
                    looks.append((file.name, module))
    assert looks == []


@pytest.mark.slow
async def test_a_new_fact_that_reads_the_machine_works_live_in_replay_in_a_case_and_on_a_laptop(
    project, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "service/foresign", tmp_path / "site/foresign")
    (tmp_path / "site/foresign/facts/declared/folder.py").write_text(NEW_FACT)
    (tmp_path / "token").write_text(token := project.token("laptop"))
    project.allow_all(cedar=NO_FOLDERS)
    (folder := project.workspace / "notes").mkdir()
    monkeypatch.chdir(tmp_path / "site")
    foresign, port = [sys.executable, "-m", "foresign"], free_port()

    def policy(*arguments):
        command = [*foresign, "policy", *map(str, arguments), "-c", project.config_file]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async with serving(port, *foresign, "serve", "-c", project.config_file, "--http", f"127.0.0.1:{port}"):
        server = Running(None)
        server.url = f"http://127.0.0.1:{port}"
        async with server.client(token) as client:
            await execute(client, ("workspace.list_files", {"path": "notes"}))
        hook = Hook(tmp_path, "--url", server.url, "--token-file", tmp_path / "token")
        for path, verdict in (folder, "deny"), (folder / "a.txt", "allow"):
            assert await asyncio.to_thread(hook.verdict, "claude", {"file_path": str(path)}, folder, "Read") == verdict
    live, laptop, _ = decisions = project.records("decision")
    assert (live["rules"], laptop["rules"]) == (["no-folders"], ["no-folders"])

    folder.rmdir()
    project.allow_all(cedar=f"// The same rule in another pack.\n{NO_FOLDERS}")
    replayed = json.loads(policy("replay", "--candidate", project.policies, "--json"))
    assert (replayed["replayed"], replayed["changed"]) == (len(decisions), [])
    project.cases(case := policy("eval", "--record", live["call"], "--as-case"))
    assert ("is_folder" in case, "1 passed" in policy("test")) == (True, True)


def test_the_dialects_are_those_of_sqlglot():
    assert {dialect.value for dialect in Dialects} - {""} == DIALECTS


def test_judging_a_call_loads_no_parser_that_it_does_not_need(project):
    project.use_pack("coding")
    command = [sys.executable, "-X", "importtime", "-m", "foresign", "policy", "eval", "workspace.list_files"]
    imports = subprocess.run([*command, "-c", project.config_file], capture_output=True, text=True).stderr
    assert [name in imports for name in ("facts.facts_file", "sqlglot", "tree_sitter")] == [True, False, False]
