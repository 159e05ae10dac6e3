"""A real PostgreSQL on loopback, in a scratch folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from tests.programs import fetched


class Postgres:
    def __init__(self, folder, port):
        self.folder, self.port, self.programs = folder, port, fetched("postgresql")
        self._names, self._as_user = count(), {"cwd": folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses to be
            shutil.chown(folder, "nobody")
            self._as_user["user"] = "nobody"
            if any(not parent.stat().st_mode & 0o001 for parent in self.programs.parents):
                self.programs = Path(shutil.copytree(self.programs, folder / "programs", symlinks=True))
        options = "--no-sync", "--auth=trust", "--username=foresign", "--encoding=UTF8", "--locale=C"
        subprocess.run(
            [self.programs / "bin/initdb", "data", *options], check=True, capture_output=True, **self._as_user
        )

    def start(self):
        command = [self.programs / "bin/postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as_user)
        for _ in range(1200):
            try:
                return psycopg.connect(self.url("postgres")).close()
            except psycopg.OperationalError:
                assert self.process.poll() is None, "PostgreSQL did not start"
                time.sleep(0.05)
        raise TimeoutError("PostgreSQL did not start")

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, database):
        return f"postgresql://foresign@127.0.0.1:{self.port}/{database}"

    def new_schema(self):
        """The address of an empty place for a log, which is far quicker to make than a database."""
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {(name := f'log_{next(self._names)}')}")
        return f"{self.url('postgres')}?options=-csearch_path%3D{name}"


@contextmanager
def running_postgres(port):
    with tempfile.TemporaryDirectory(prefix="foresign-postgres-") as folder:
        server = Postgres(Path(folder), port)
        server.start()
        try:
            yield server
        finally:
            server.crash()
