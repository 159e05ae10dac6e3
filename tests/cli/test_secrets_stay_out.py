"""No error repeats a secret, and git is given neither the key nor the log."""

import subprocess

import pytest

from tests.rig import cli

SECRET = "k3Vq9Zr2//Lw8Xn4Tb"


@pytest.mark.parametrize("command", [("audit", "key"), ("doctor",), ("doctor", "--json")])
@pytest.mark.parametrize(
    "settings",
    [
        {"signing_key": "${KEY}"},
        {"signing_key": "${VALUE}/missing/key"},
        {"state_dir": "/dev/null/${VALUE}"},
        {"policy": {"dir": "${VALUE}"}},
        {"upstreams": {"up": {"command": "${VALUE}"}}},
        {"upstreams": {"up": {"command": "sh", "cwd": "${VALUE}"}}},
        {"audit": {"retention": "${VALUE}"}},
        {"audit": {"redact": ["${VALUE}"]}},
        {"database": "postgresql://ann:k3Vq9Zr2@Lw8Xn4Tb@127.0.0.1:no-port/log", "signing_key": "key"},
    ],
)
def test_no_error_repeats_a_variable_or_a_password(project, monkeypatch, settings, command):
    assert project.cli("audit", "key").code == 0
    monkeypatch.setenv("KEY", key := project.config.key_file.read_text())
    monkeypatch.setenv("VALUE", SECRET)
    project.configure(**settings)
    done = project.cli(*command)
    assert done.code or command == ("audit", "key")
    assert [
        part for part in (*key.split(), key.split()[0][-20:], *SECRET.split("//")) if part in done.out + done.err
    ] == []


def test_an_error_names_the_variable_and_says_that_a_key_is_no_path(project, monkeypatch):
    monkeypatch.setenv("VALUE", SECRET)
    project.configure(state_dir="/dev/null/${VALUE}")
    assert "/dev/null/${VALUE}: cannot hold" in project.cli("audit", "key").err
    monkeypatch.setenv("VALUE", f"PRIVATE+KEY+{SECRET}")
    assert "state_dir: must be the path of a file, and not its contents" in project.cli("audit", "key").err


def test_a_key_or_a_token_on_the_command_line_is_refused_and_not_repeated(project):
    token, key = project.token("ann"), project.config.key_file.read_text().split()
    for arguments in (
        ("audit", "verify", "export.jsonl", "--key", *key),
        ("hooks", "install", "claude", "--print", "--url", "http://127.0.0.1:1", f"--token-file={token}"),
    ):
        done = cli(*arguments)
        assert (done.code, "no command takes" in done.err) == (2, True)
        assert [secret for secret in (token, *key) if secret in done.out + done.err] == []


def staged(folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    subprocess.run(["git", "-C", folder, "add", "-A"], check=True)
    return set(subprocess.check_output(["git", "-C", folder, "ls-files"], text=True).splitlines())


@pytest.mark.parametrize("settings", [{}, {"state_dir": "."}, {"signing_key": "my [1].key"}])
def test_git_stages_the_users_files_and_none_of_the_state(project, settings):
    project.configure(**settings)
    (project.folder / ".gitignore").write_text("notes")
    (project.folder / "notes").touch()
    assert project.cli("audit", "key").code == project.cli("audit", "key").code == 0
    assert staged(project.folder) == {".gitignore", "foresign.toml", "policies/rules.cedar"}
    lines = (project.folder / ".gitignore").read_text().splitlines()
    assert len(set(lines)) == len(lines)


def test_the_state_folder_of_an_earlier_release_is_ignored_once_it_is_opened(project):
    project.cli("audit", "key")
    (project.config.state_dir / ".gitignore").unlink()
    project.cli("audit", "key")
    assert staged(project.folder) == {"foresign.toml", "policies/rules.cedar"}
