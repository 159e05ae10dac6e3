"""A bad configuration or policy stops start-up, naming the file and the cause."""

import shutil
import subprocess
import sys

import pytest

from foresign.config import load_config
from tests.rig import cli


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[polcy]\ndir = "x"', "unknown key 'polcy'\n  help: did you mean 'policy'?"),
        ('[audit]\nstate_dir = "x"', "unknown key 'audit.state_dir'\n  help: move state_dir to the top of the file"),
        ("strict = true", "unknown key 'strict'\n  help: strict belongs in another table"),
        ('[upstreams.a]\ncomand = "x"', "unknown key 'upstreams.a.comand'\n  help: did you mean 'command'?"),
        ("state_dir = ", "is not valid TOML"),
        ('[upstreams.a]\ncommand = "${FORESIGN_UNSET}"', "upstreams.a.command needs the environment variable"),
        ('[upstreams.workspace]\ncommand = "x"', "belongs to a built-in server"),
        ('[upstreams."a.b"]\ncommand = "x"', "letters and digits"),
        ('[upstreams.a]\ncommand = "x"\ntimeout = -1', "upstreams.a.timeout: -1 is not a duration"),
    ],
)
def test_a_bad_configuration(project, text, message):
    project.config_file.write_text(text)
    done = project.cli("serve")
    assert done.code == 2
    assert done.err.startswith(f"error: {project.config_file}: ")
    assert message in done.err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("rules.cedar", "\n\npermit (principal action, resource);", "rules.cedar:3: unexpected token `action`"),
        ("rules.cedar", " \n", "rules.cedar: is empty"),
        ("rules.cedar", None, "has no .cedar or .rego file"),
        ("more.rego", "package foresign\n\nallow if {", "more.rego:3: "),
        ("facts.toml", "[tag]", "facts.toml: unknown key 'tag'"),
        ("facts.toml", '[tags]\nread = "a.*"', "tags.read: Input should be a valid list"),
        ("facts.toml", '[paths]\nx = ["[z-a]"]', "is malformed"),
        ("data.json", "{}", "data.json: would not be loaded"),
    ],
)
def test_a_bad_pack(project, name, text, message):
    (project.policies / name).write_text(text) if text else (project.policies / name).unlink()
    done = project.cli("serve")
    assert (done.code, message in done.err) == (2, True), done.err


def test_a_missing_policy_folder_or_configuration(project):
    shutil.rmtree(project.policies)
    assert "the policy folder is missing" in project.cli("serve").err
    assert "foresign init" in cli("serve", "--config", project.root / "none.toml").err


def test_rego_without_opa_is_never_ignored(rego, monkeypatch):
    rego.config_file.write_text("")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_DATA_HOME", str(rego.root))
    assert "foresign opa install" in rego.cli("serve").err


def test_variables_and_relative_paths(project, monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    project.config_file.write_text('state_dir = "../${TEAM}-${FORESIGN_UNSET:-x}-$${TEAM}"')
    config = load_config(project.config_file)
    assert (config.state_dir, config.policy.dir) == (project.root / "blue-x-${TEAM}", project.policies)


def test_an_approver_needs_no_upstream_secret(project):
    project.upstream("a", env={"TOKEN": "${FORESIGN_UNSET}"})
    assert project.cli("approvals", "list").code == 0


@pytest.mark.parametrize("engine", ["cedar", "rego"])
def test_init_writes_one_language_and_never_overwrites(tmp_path, engine):
    assert '"serve"' in cli("init", tmp_path, "--engine", engine).out
    assert {path.name for path in (tmp_path / "policies").iterdir()} == {engine, "cases", "facts.toml"}
    assert load_config(tmp_path / "foresign.toml").workspace.root.is_dir()
    assert "already exists" in cli("init", tmp_path).err
    assert cli("init", tmp_path / "other", "--pack", "nope").code == 2


@pytest.mark.parametrize("arguments", [["--help"], ["audit", "verify", "missing", "--key", "missing"]])
def test_a_quick_command_does_not_load_the_server(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "foresign", *arguments], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert loaded & {"typer", "mcp", "sqlalchemy", "cedarpy", "starlette"} == {"typer"}
