"""Reaching this machine's resident process, and starting it when there is none."""

from __future__ import annotations

import json
import os
import socket
import time

import foresign
from foresign.hook import HookError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOCKET, RUNNING_LOCK, STARTING_LOCK, OUTPUT = "socket", "running.lock", "starting.lock", "output.txt"
POLL_SECONDS = 0.02


def folder_beside(config: str) -> str:
    """By the configuration's name alone, as reading it would take longer than all else that a hook does."""
    folder, name = os.path.split(os.path.abspath(config))
    return os.path.join(folder, f".{name}.hook")


def edition_of(config: str) -> str:
    """It changes with the configuration, and with the installed Foresign."""
    files = os.stat(config), os.stat(foresign.__file__)
    return " ".join([foresign.__version__, *(f"{it.st_ino}:{it.st_size}:{it.st_mtime_ns}" for it in files)])


def private_folder(folder: str) -> str:
    os.makedirs(folder, 0o700, exist_ok=True)
    if (found := os.lstat(folder)).st_uid != os.geteuid() or found.st_mode & 0o077:
        raise HookError(f"{folder} must be a folder that only this user can open")
    return folder


class Resident:
    def __init__(self, config: str) -> None:
        self.config = os.path.abspath(config)
        self._edition = edition_of(self.config)
        self.folder = private_folder(folder_beside(self.config))

    def post(self, path: str, body: Any) -> dict[str, Any]:
        while (answer := self.ask(path, body)) is None or "retired" in answer:
            self._start() if answer is None else time.sleep(POLL_SECONDS)
        if "error" in answer:
            raise HookError(answer["error"])
        return answer

    def ask(self, path: str, body: Any) -> dict[str, Any] | None:
        """None if nobody listens. Once a question is sent it is never sent again, as it may have been counted."""
        if not (connection := self._connect()):
            return None
        with connection:
            connection.sendall(f"{self._edition} {path}\n{json.dumps(body)}\n".encode())
            reply = b"".join(iter(lambda: connection.recv(1 << 20), b""))
        if not reply:
            raise HookError("Foresign's resident process ended without an answer")
        answer: dict[str, Any] = json.loads(reply)
        return answer

    def _connect(self) -> socket.socket | None:
        connection, here = socket.socket(socket.AF_UNIX), os.open(".", os.O_RDONLY)
        try:
            os.chdir(self.folder)  # a socket's address is too short for some folders' paths
            connection.connect(SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        finally:
            os.fchdir(here)
            os.close(here)
        return connection

    def _is_listening(self) -> bool:
        if connection := self._connect():
            connection.close()
        return connection is not None

    def _start(self) -> None:
        import fcntl
        import subprocess
        import sys

        with open(os.path.join(self.folder, STARTING_LOCK), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._is_listening():  # another hook was quicker
                return
            # Isolated, so that no module in the agent's folder or environment can take Foresign's place.
            command = [sys.executable, "-E", "-P", "-m", "foresign", "hooks", "resident", "--config", self.config]
            with open(os.path.join(self.folder, OUTPUT), "w+") as output:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self.folder,
                    start_new_session=True,
                )
                while not self._is_listening():
                    if process.poll() is not None:
                        output.seek(0)
                        said = " ".join(line.strip() for line in output if not line.startswith("{"))
                        raise HookError(f"Foresign did not start ({said[-600:]})")
                    time.sleep(POLL_SECONDS)
