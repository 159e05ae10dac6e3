import subprocess

import pytest

from tests.hooks.events import Hook


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in "CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "main", folder := tmp_path / "repository"], check=True)
    (folder / ".env").write_text("KEY=1")
    (folder / "link").symlink_to(".env")
    return folder


@pytest.fixture
def hook(project, home):
    project.use_pack("coding")
    yield Hook(home, "--config", project.config_file)
    project.cli("hooks", "stop")
