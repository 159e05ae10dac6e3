"""A log that was deleted while nothing ran is never taken for one that has yet to begin."""

import json
import shlex
import shutil
import subprocess

import psycopg
import pytest

from foresign.errors import StoreError
from foresign.store import marker
from tests.hooks.events import Hook
from tests.rig import cli

GONE = "the log is gone"


def begin(project):
    done = project.cli("audit", "key")
    assert done.code == 0, done.err
    return done.out


def git(folder, *arguments):
    identity = "-c", "user.name=Ann", "-c", "user.email=ann@example.com"
    return subprocess.run(
        ["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, text=True
    ).stdout


async def test_every_way_in_says_so_and_begins_nothing(project):
    begin(project)
    shutil.rmtree(project.config.state_dir)
    with pytest.raises(StoreError, match=GONE):
        async with project.running():
            pass
    for command in "audit key", "audit tail", "token create bot", "approvals list", "pause", "doctor":
        done = project.cli(*command.split())
        assert (done.code > 0, GONE in done.out + done.err, "foresign restore" in done.out + done.err) == (True,) * 3
    assert not project.config.state_dir.exists()


@pytest.mark.slow
def test_a_hook_denies_and_says_so(project):
    begin(project)
    shutil.rmtree(project.config.state_dir)
    hook = Hook(project.root, "--config", project.config_file)
    answer = json.loads(hook.output("claude", "ls", project.workspace))["hookSpecificOutput"]
    assert (answer["permissionDecision"], GONE in answer["permissionDecisionReason"]) == ("deny", True)


def test_the_advice_begins_a_new_log(project):
    first = begin(project)
    shutil.rmtree(project.config.state_dir)
    subprocess.run(shlex.split(project.cli("audit", "key").err.split("`")[-2]), check=True)
    assert begin(project) != first


@pytest.mark.each_database
def test_an_emptied_database_gets_no_second_log_under_the_same_key(project, database):
    begin(project)
    if database == "sqlite":
        (project.config.state_dir / "foresign.db").write_bytes(b"")
    else:
        with psycopg.connect(project.config.database, autocommit=True) as connection:
            (schema,) = connection.execute("SELECT current_schema()").fetchone()
            connection.execute(f"DROP SCHEMA {schema} CASCADE; CREATE SCHEMA {schema}")
    assert GONE in project.cli("audit", "key").err


def test_a_log_from_before_markers_gets_one_when_it_is_opened(project):
    begin(project)
    marker.found(project.config)[0].unlink()
    begin(project)
    shutil.rmtree(project.config.state_dir)
    assert GONE in project.cli("audit", "key").err


def test_a_copy_of_the_folder_and_another_state_dir_begin_their_own_logs(project):
    first = begin(project)
    copy = shutil.copytree(project.folder, project.root / "copy")
    shutil.rmtree(copy / ".foresign")
    assert cli("audit", "key", "-c", copy / "foresign.toml").code == 0
    project.configure(state_dir="other")
    assert begin(project) != first


def test_git_neither_commits_the_marker_nor_cleans_it_away(project):
    begin(project)
    git(project.folder, "init")
    begin(project)
    assert "begun" not in git(project.folder, "status", "--porcelain")
    git(project.folder, "add", "foresign.toml", "policies")
    git(project.folder, "commit", "-m", "Add the configuration")
    git(project.folder, "clean", "-fdx")
    assert GONE in project.cli("audit", "key").err
    git(project.root, "clone", project.folder, "clone")
    assert cli("audit", "key", "-c", project.root / "clone/foresign.toml").code == 0


@pytest.mark.parametrize("has_home", [True, False])
def test_a_folder_that_takes_no_marker_stops_nothing(project, monkeypatch, has_home):
    (project.folder / ".foresign-begun").touch()  # unlike a read-only folder, this stops root too
    monkeypatch.setenv("XDG_STATE_HOME", str(project.root / "home" if has_home else project.config_file))
    begin(project)
    shutil.rmtree(project.config.state_dir)
    assert (GONE in project.cli("audit", "key").err) == has_home
