"""Foresign's files cannot be copied out, or swapped by git, from a folder above them. Commands are only judged."""

import subprocess

import pytest

from tests.rig import tool

SHELL = '[shell_arguments]\n"sh.run" = ["command"]\n'


@pytest.fixture
def repository(project):
    """Foresign's folder, `project`, lies in it, and the pack allows everything."""
    for folder in project.root, project.root / "vendor":
        subprocess.run(["git", "init", "-q", folder], check=True)
    (project.root / "src").mkdir()
    (project.root / "shortcut").symlink_to("project")
    project.allow_all(SHELL)
    project.upstream("sh", tool("run", command="string"), cwd=project.root)
    return project.root


async def reasons(project, commands):
    """Why each command is refused. It is None for one that may run."""
    async with project.running() as foresign:
        decisions = {it: await foresign.decision("sh.run", {"command": it}, dry_run=True) for it in commands}
    return {command: None if it.effect == "allow" else f"{it.cause}: {it.reason}" for command, it in decisions.items()}


async def test_a_folder_above_them_is_not_copied_or_packed(project, repository):
    refused = [
        "cp -r project ./x",
        "cp -a shortcut/ x",
        "cp -r proj* x",
        "cp -t x -r project",
        "cd src && cp -r .. /tmp/x",
        'sudo cp -r "$PWD" /tmp/x',
        "tar czf x.tgz project",
        "tar -C src -cf x.tar ../project",
        "zip -r x.zip project",
        "7z a x.7z .",
        "python -m zipfile -c x.zip project",
        "rsync -a ./ x/",
        "scp -r project example.net:",
        "aws s3 sync . s3://bucket",
        "ln -s project x",
        "find . -type f | cpio -o",
        "find . -name 'sign*' -exec cp {} /tmp \\;",
        'docker run -v "$PWD":/app image',
        "docker run -itv ./project:/app image",
        "docker run --volume=.:/app image",
        "docker run --mount type=bind,source=./project,target=/app image",
        "docker build -t app .",
        "docker --context box buildx build .",
        "docker cp project box:/x",
        "python -m http.server",
        "git add -f .",
        "git add --force '*.key'",
        "cd src && git add -Af",
    ]
    allowed = [
        "ls -R project",
        "du -sh .",
        "pytest .",
        "grep -rn KEY .",
        "git add -A",
        "git add -f src/a.log",
        "cp -r src x",
        "tar czf x.tgz src",
        "docker build src",
        "docker run -w / -v ./src:/tmp image",
        "python -m http.server -d src",
    ]
    found = await reasons(project, refused + allowed)
    assert [it for it in refused if not (found[it] or "").startswith("protected_path")] == []
    assert [it for it in allowed if found[it]] == []


async def test_git_cannot_swap_the_policy(project, repository):
    refused = [
        "git checkout old",
        "git checkout old --",
        "git checkout -b new old",
        "git checkout -f -b new",
        "git checkout --conflict merge old",
        "git checkout old -- .",
        "git checkout old '*.cedar'",
        "git switch -",
        "git switch --orphan empty",
        "git reset --har HEAD~1",
        "git reset $MODE HEAD~1",
        "git stash",
        "git stash -m list",
        "git stash pop",
        "git stash push -u -- project",
        "git pull",
        "git merge old",
        "git rebase old",
        "git restore -SW .",
        "git restore --source old shortcut/",
        "git revert HEAD",
        "git cherry-pick abc1234",
        "git apply x.patch",
        "git apply --check --apply x.patch",
        "git am x.patch",
        "git clean -fdx",
        "git clean -f -e src",
        "git clean -n --no-dry-run -f",
        "git bisect start HEAD old",
        "git rm '*.cedar'",
        "git read-tree -u -m old",
        "git sparse-checkout set src",
        "git my-alias",
        "gh pr checkout 7",
        "cd src && git checkout old",
        "git -C src restore :/",
        "git -C vendor --work-tree=.. checkout old",
        "bash -c 'env git switch old'",
    ]
    allowed = [
        "git status && git add . && git commit -m 'checkout old'",
        "git checkout -b new",
        "git switch -c new",
        "git restore src/a.py",
        "git restore --source HEAD~1 'src/*.py'",
        "git restore --staged .",
        "git checkout old -- src/a.py",
        "git checkout old src/a.py",
        "git reset --soft HEAD~1",
        "git stash list",
        "git stash push -m half src",
        "git clean -nd",
        "cd src && git clean -fd",
        "git apply --check x.patch",
        "git fetch && git log -p && git push",
        "git worktree add /tmp/other old",
        "git -C vendor checkout old",
        "git --version",
        "gh pr view 7",
    ]
    found = await reasons(project, refused + allowed)
    assert [it for it in refused if "out of the repository" not in (found[it] or "")] == []
    assert [it for it in allowed if found[it]] == []


async def test_nor_can_a_git_server(project, repository):
    here, below = {"repo_path": str(repository)}, {"repo_path": str(repository / "src")}
    calls = [
        ("git_checkout", {**here, "branch_name": "old"}, False),
        ("git_checkout", {**below, "branch_name": "old"}, False),
        ("git_cherry_pick", {"commit": "abc1234"}, False),
        ("git_reset", {**below, "mode": "hard"}, False),
        ("git_create_branch", {**below, "base_branch": "old", "checkout": True}, False),
        ("git_run", {**below, "args": "stash pop"}, False),
        ("git_add", {**here, "files": ["."]}, False),
        ("git_add", {**here, "all": True, "force": True}, False),
        ("git_show", {**here, "revision": "HEAD:project/foresign.toml"}, False),
        ("git_checkout", {"repo_path": str(repository / "vendor"), "branch_name": "old"}, True),
        ("git_add", {**here, "files": ["src/a.py"]}, True),
        ("git_commit", {**here, "message": "checkout"}, True),
        ("git_create_branch", {**here, "branch_name": "new"}, True),
        ("git_reset", here, True),
        ("git_status", here, True),
    ]
    project.upstream("git", *map(tool, {name for name, _, _ in calls}), cwd=repository / "src")
    async with project.running() as foresign:
        for name, arguments, runs in calls:
            decision = await foresign.decision(f"git.{name}", arguments, dry_run=True)
            assert decision.cause == (None if runs else "protected_path"), (name, arguments)
