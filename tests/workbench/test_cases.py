"""foresign policy test and foresign policy eval"""

from xml.etree import ElementTree

import pytest

from tests.rig import tool

READ = "capability: workspace.read_file, arguments: {path: a.txt}"


def test_failed_and_broken_cases_are_told_apart(either):
    either.use_pack()
    (either.policies / "cases/starter.yaml").unlink()
    either.cases(f"""
- {{name: right, {READ}, expect: allow, rules: [reads]}}
- {{name: "wrong decision <\\e", {READ}, expect: deny}}
- {{name: wrong rule, {READ}, expect: allow, rules: [planning]}}
- {{name: asks no rule, capability: workspace.read_file, expect: deny}}
- {{name: misspelt rule, {READ}, expect: allow, rules: [raeds]}}
- {{name: misspelt tool, capability: workspace.raed_file, expect: deny}}
- {{name: misspelt server, capability: workspce.read_file, expect: deny}}""")
    done = either.cli("policy", "test", "--json", "--junit", either.root / "junit.xml")
    assert [it["status"] for it in done.json["results"]] == ["passed"] + ["failed"] * 3 + ["broken"] * 3
    assert (done.code, {"reads", "no-secrets"} & {it["id"] for it in done.json["unreached"]}) == (1, {"no-secrets"})
    junit = ElementTree.parse(either.root / "junit.xml").getroot()
    assert [junit.get(name) for name in ("tests", "failures", "errors")] == ["7", "3", "3"]


def test_no_cases_is_a_failure(project):
    done = project.cli("policy", "test")
    assert (done.code, "no cases" in done.err) == (1, True)


def test_native_rego_tests_run(rego):
    (rego.policies / "rules_test.rego").write_text(
        'package foresign\ntest_yes if "all" in allow\ntest_no if "x" in allow'
    )
    done = rego.cli("policy", "test", "--json")
    assert {it["name"]: it["status"] for it in done.json["results"]} == {"test_yes": "passed", "test_no": "failed"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- {name: a, name: b}", "cases.yaml:1: is not valid YAML: the key 'name' is repeated"),
        (f"- {{name: a, {READ}, expext: allow}}", "did you mean 'expect'"),
        ("&a [*a]", "limit"),
        ("\x01", "not valid YAML"),
    ],
)
def test_a_bad_case_file_is_refused_by_name(project, text, cause):
    project.cases(text)
    done = project.cli("policy", "test")
    assert (done.code, cause in done.err) == (2, True), done.err


async def test_a_logged_call_is_explained_and_becomes_a_case_that_passes(either):
    either.use_pack()
    either.upstream("files", tool("read"))
    (either.workspace / "link").symlink_to(".env")
    odd = {"path": str(either.workspace / "link"), "words": ["no", "1e3", "2026-01-01", "\x1b\u202e", "", 1e22, 0.5]}
    async with either.running() as foresign:
        record = (await foresign.call("files.read", odd)).ruling.record
    shown = either.cli("policy", "eval", "--record", record, "--json").json
    assert (shown["rules"], shown["document"]["arguments"]) == (["no-secrets"], odd)
    assert {"id": "with-approval", "effect": "allow"} in shown["matched"]
    either.cases(either.cli("policy", "eval", "--record", record, "--as-case").out)
    (either.workspace / "link").unlink()
    assert either.cli("policy", "test").code == 0


def test_a_typed_call_meets_the_schema_and_the_guard_on_foresigns_own_files(project):
    def cause(*words):
        return project.cli("policy", "eval", "workspace.read_file", *words, "--json").json["cause"]

    assert [cause(), cause('{"path": "../foresign.toml"}'), cause('{"path": "a"}')] == [
        "invalid_arguments",
        "protected_path",
        None,
    ]
    assert not project.config.state_dir.exists()
