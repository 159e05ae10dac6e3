"""The workspace confines itself, under a policy that allows everything."""

import os

import pytest

from foresign.errors import ForesignError, HandlerError
from foresign.model.places import Places
from foresign.store.snapshots import Snapshots
from foresign.tools.workspace import MAX_READ_BYTES, Workspace


def workspace_at(root, project, own_places=lambda: Places([])):
    return Workspace(root, own_places, Snapshots(project.config))


async def test_write_list_read_and_delete(project):
    async with project.running() as foresign:

        async def result(tool, **arguments):
            return (await foresign.call(f"workspace.{tool}", arguments)).outcome.result

        await result("write_file", path="a/b.txt", content="héllo\r\n")
        assert (await result("list_files"))["structuredContent"]["entries"] == [{"name": "a", "type": "folder"}]
        assert (await result("read_file", path="a/b.txt"))["content"][0]["text"] == "héllo\r\n"
        await result("delete_file", path="a/b.txt")
        assert (await result("read_file", path="a/b.txt"))["content"][0]["text"].endswith("No such file or directory")
    assert os.listdir(project.workspace / "a") == []


async def test_nothing_outside_the_root_is_reached(project):
    (outside := project.root / "outside").mkdir()
    (outside / "file").write_text("private")
    (project.workspace / "door").symlink_to(outside)
    (project.workspace / "window").symlink_to(outside / "file")
    async with project.running() as foresign:
        for path in ("../../outside/file", str(outside / "file"), "door/file", "window", "door/new"):
            for tool, extra in [("read_file", {}), ("write_file", {"content": "x"}), ("delete_file", {})]:
                outcome = (await foresign.call(f"workspace.{tool}", {"path": path, **extra})).outcome
                assert "outside the workspace" in outcome.result["content"][0]["text"]
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("file", "private")]


async def test_a_root_above_foresigns_files_neither_shows_nor_opens_them(project):
    project.configure(workspace={"root": "."})
    async with project.running() as foresign:
        listing = (await foresign.call("workspace.list_files")).outcome.result["structuredContent"]
        workspace = workspace_at(
            project.folder,
            project,
            lambda: foresign.services.gate.own_files.places_under(foresign.services.reloader.pack),
        )
        with pytest.raises(HandlerError, match="own files"):
            workspace.read_file(".foresign/signing.key")
    assert [entry["name"] for entry in listing["entries"]] == ["workspace"]


def test_a_root_inside_the_policy_is_refused(project):
    with pytest.raises(ForesignError, match="inside Foresign's policy"):
        workspace_at(project.policies / "w", project, lambda: Places([str(project.policies)])).create()


def test_deleting_a_link_spares_its_target(project):
    (project.workspace / "file").write_text("kept")
    (project.workspace / "link").symlink_to("file")
    workspace_at(project.workspace, project).delete_file("link", call="call_1")
    assert os.listdir(project.workspace) == ["file"]


@pytest.mark.parametrize(
    ("create", "problem"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"\x89PNG\xff"), "not UTF-8"),
        (lambda path: path.write_bytes(b"x" * (MAX_READ_BYTES + 1)), "larger than the limit"),
    ],
)
def test_what_is_not_a_small_text_file_is_refused(project, create, problem):
    create(project.workspace / "it")
    with pytest.raises((HandlerError, OSError), match=problem):
        workspace_at(project.workspace, project).read_file("it")
