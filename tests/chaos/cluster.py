"""Replicas under load, and the faults that befall them. Linux only."""

import asyncio
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.rig import FORESIGN, free_port, listening, until

JUDGE = str(Path(__file__).with_name("judge.py"))


class Replica:
    def __init__(self, project):
        self.port = free_port()
        self._command = FORESIGN, "serve", "-c", project.config_file, "--http", f"127.0.0.1:{self.port}"
        self._log = project.root / f"replica-{self.port}.log"
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stderr=log)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def signal_child(self, word, number):
        for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
            with suppress(OSError):
                for child in (thread / "children").read_text().split():
                    if word in Path(f"/proc/{child}/cmdline").read_text():
                        os.kill(int(child), number)
                        return True
        return False


class Cluster:
    def __init__(self, project, postgres, size=2):
        self.postgres, self.journal = postgres, project.root / "journal"
        project.allow_all(rego='require_approval contains "guarded" if input.capability.tool == "guarded"')
        (project.policies / "more.cedar").write_text('forbid (principal, action, resource == Server::"workspace");')
        address = project.config.database or str(project.config.state_dir / "foresign.db")
        judge = {
            "command": sys.executable,
            "args": [JUDGE, str(self.journal), address],
            "protocol": "handshake",
            "timeout": 2,
        }
        project.configure(
            upstreams={"judge": judge}, policy={"timeout": 2}, approvals={"max_open": 100_000}, log_level="warning"
        )
        self.token = project.token("bot")
        self.replicas = [Replica(project) for _ in range(size)]

    def close(self):
        for replica in self.replicas:
            replica.stop()

    async def inflict(self, fault, replica):
        match fault.split():
            case ["kill", "-9"]:
                replica.stop()
                replica.start()
                await until(lambda: listening(replica.port), 120)
            case ["full", "disk"]:  # no file may grow, so every write fails as it would with no space left
                for limit in 0, resource.RLIM_INFINITY:
                    for each in self.replicas:
                        resource.prlimit(each.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
                    await asyncio.sleep(0 if limit else 1.5)
            case ["PostgreSQL", "crash"]:
                await asyncio.to_thread(self.postgres.crash)
                await asyncio.to_thread(self.postgres.start)
            case [("OPA" | "upstream") as child, how]:
                word, number = (
                    "--server" if child == "OPA" else JUDGE,
                    signal.SIGKILL if how == "killed" else signal.SIGSTOP,
                )
                await until(lambda: replica.signal_child(word, number))
