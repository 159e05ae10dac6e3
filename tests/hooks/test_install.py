"""foresign hooks install, uninstall and status, in a scratch home."""

import json
import subprocess
import tomllib

import pytest

from foresign.hooks.hosts import HOSTS
from foresign.hooks.install import Scope, Settings

THEIRS = {"hooks": [{"type": "command", "command": "lint"}], "matcher": "Edit"}


@pytest.mark.parametrize("host", HOSTS)
def test_installing_keeps_the_rest_and_can_be_repeated_and_undone(project, home, host):
    settings = Settings.at(host, Scope.USER)
    settings.file.parent.mkdir(parents=True)
    before = {"version": 1, "theme": "dunkel é", "hooks": {settings.events[0]: [THEIRS], "Stop": [THEIRS]}}
    settings.file.write_text(json.dumps(before), "utf-8-sig")
    assert "+ " in project.cli("hooks", "install", host).out
    assert "needs no change" in project.cli("hooks", "install", host).out
    assert (len(settings.commands()), settings.read()["hooks"][settings.events[0]][0]) == (len(settings.events), THEIRS)
    assert project.cli("hooks", "uninstall", host).code == 0
    assert settings.read() == before


def test_a_file_is_neither_lost_nor_left_behind(project, home):
    (file := home / ".gemini/settings.json").parent.mkdir()
    for broken in '{"a": ', '{"hooks": []}':
        file.write_text(broken)
        assert (project.cli("hooks", "install", "gemini").code, file.read_text()) == (2, broken)
    file.write_text(commented := '{\n  // mine\n  "a": 1\n}')
    assert "before-foresign" in project.cli("hooks", "install", "gemini").out
    assert (file.with_name("settings.json.before-foresign").read_text(), json.loads(file.read_text())["a"]) == (
        commented,
        1,
    )
    for verb in "install", "uninstall":
        project.cli("hooks", verb, "copilot", "--scope", "project")
    assert list((home / ".github/hooks").iterdir()) == []


def test_status_and_doctor_say_whether_it_is_really_in_force(project, hook, home):
    def status(host="claude"):
        done = project.cli("hooks", "status", host, "--root", home)
        return done.code, done.out

    assert status()[0] == 1
    for host in "codex", "claude":
        project.cli("hooks", "install", host)
    assert (status()[0], "/hooks" in status("codex")[1]) == (0, True)
    assert "claude is governed" in project.cli("doctor").out
    (local := home / ".claude/settings.local.json").write_text('{"disableAllHooks": true}')
    assert (status()[0], "switches it off" in project.cli("doctor").out) == (1, True)
    local.unlink()
    project.cli("hooks", "install", "claude", "--program", home / "gone/foresign-hook")
    assert "cannot be run" in status()[1]
    command = Settings.at("claude", Scope.USER).commands()[0]
    assert subprocess.run(["sh", "-c", command], capture_output=True).returncode == 2


def test_an_administrator_gets_a_file_to_deploy(project, home):
    options = "--scope", "managed", "--url", "https://foresign.example.com", "--token-file", "~/.foresign/token"
    printed = project.cli("hooks", "install", "codex", *options).out
    assert "'~/.foresign/token' || exit 2" in tomllib.loads(printed)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    assert project.cli("hooks", "install", "claude", *options, "--root", home).code == 0
    assert (home / "etc/claude-code/managed-settings.json").stat().st_mode & 0o777 == 0o644


def test_codex_must_trust_both_entries_as_they_are_now(project, home):
    project.cli(
        "hooks", "install", "codex", "--program", "/bin/foresign-hook", "--url", "http://a", "--token-file", "/t"
    )
    settings = Settings.at("codex", Scope.USER)
    hashes = {
        "pre_tool_use": "0243edce994b2dd34b68929b8404b3b7b886174b12140605dcc2d5e194d1ed85",
        "post_tool_use": "51bd52ed619ff282cea98bfced2cc610a1b8f0b6cd56594fd632a5f1a6f68b45",
    }  # as Codex 0.177.3 lists them
    states = [
        f'[hooks.state."{settings.file}:{name}:0:0"]\ntrusted_hash = "sha256:{it}"\n' for name, it in hashes.items()
    ]

    def faults(*lines):
        (home / ".codex/config.toml").write_text("".join(lines))
        return project.cli("hooks", "status", "codex", "--root", home).out

    assert ("trust it" in faults(*states), "trust it" in faults(states[0])) == (False, True)
    assert "switches it off" in faults("features.hooks = false\n", *states)
    project.cli(
        "hooks", "install", "codex", "--program", "/bin/foresign-hook", "--url", "http://b", "--token-file", "/t"
    )
    assert "trust it" in faults(*states)
