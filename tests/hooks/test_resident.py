"""A resident process that is suspended, frozen or out of room."""

import os
import resource
import signal
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager

import pytest

from foresign.hooks import HookError, resident_link
from foresign.hooks.resident_link import PROCESS_LOCK, SOCKET, FrozenError, Resident

LISTENS_AND_NEVER_ANSWERS = f"""
import fcntl, socket, sys
lock = open({PROCESS_LOCK!r}, "w")
if sys.argv[1] == "locked":
    fcntl.lockf(lock, fcntl.LOCK_EX)
server = socket.socket(socket.AF_UNIX)
server.bind({SOCKET!r})
server.listen()
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def frozen(resident, how):
    command = [sys.executable, "-c", LISTENS_AND_NEVER_ANSWERS, how]
    with subprocess.Popen(command, cwd=resident.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
    os.unlink(os.path.join(resident.folder, SOCKET))


@pytest.fixture
def resident(project, hook, monkeypatch):
    monkeypatch.setattr(resident_link, "FROZEN_SECONDS", 0.2)
    return Resident(str(project.config_file))


def listener_in(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(SOCKET)
        return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the process as only Linux can")
def test_a_suspended_resident_is_woken_by_a_hook_and_by_stop(project, hook, repository, monkeypatch):
    assert hook.verdict("claude", "ls", repository) == "allow"
    process = listener_in(project.config.hook_folder, monkeypatch)
    os.kill(process, signal.SIGSTOP)
    fills_the_socket = {"file_path": "a", "content": "a " * 200_000}
    assert hook.verdict("claude", fills_the_socket, repository, "Write") == "allow"
    os.kill(process, signal.SIGSTOP)
    assert hook.verdict("claude", "ls", repository) == "allow"
    assert len(project.records("decision")) == 3
    os.kill(process, signal.SIGSTOP)
    assert "has ended" in project.cli("hooks", "stop").out
    assert "No resident" in project.cli("hooks", "stop").out


def test_a_frozen_resident_is_named_ended_and_replaced(project, resident, hook, repository):
    with frozen(resident, "locked") as process:
        assert "has ended" in project.cli("hooks", "stop").out
        assert process.wait() == -signal.SIGKILL
    with frozen(resident, "locked") as process:
        with pytest.raises(FrozenError, match="has been ended"):
            resident.post("/v1/outcomes", {})
        assert process.wait() == -signal.SIGKILL
        assert hook.verdict("claude", "ls", repository) == "allow"
        project.cli("hooks", "stop")


def test_a_process_that_is_not_proved_to_be_the_resident_is_left_alone(project, resident):
    with frozen(resident, "unlocked") as process:
        with pytest.raises(FrozenError, match="by hand"):
            resident.post("/v1/outcomes", {})
        assert (project.cli("hooks", "stop").code, process.poll()) == (2, None)


def test_a_disk_with_no_room_is_named_before_anything_is_started(resident, hook, repository):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(HookError, match=r"cannot write in .* \(File too large\)"):
            resident.post("/v1/outcomes", {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert hook.verdict("claude", "ls", repository) == "allow"
