"""SQLite, shared by the processes of one machine."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event

from foresign.errors import StoreError
from foresign.store.database import BUSY_SECONDS, Database

PURGE_ATTEMPTS = 60
MAX_REWRITTEN_BYTES = 128 * 1024 * 1024


class Sqlite(Database):
    absence_seconds = 0

    def __init__(self, state_dir: Path) -> None:
        name = str(state_dir / "foresign.db")
        options = {"timeout": BUSY_SECONDS, "isolation_level": None}
        super().__init__(
            name, create_engine(URL.create("sqlite", database=name), connect_args=options, hide_parameters=True)
        )
        event.listen(self._engine, "connect", _configure)
        self._folder = state_dir
        self._threads = threading.Lock()
        self._presences: dict[str, int] = {}
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = _open(state_dir / "write.lock")
            with self._turn():
                # Closing any descriptor of a database drops the process's SQLite locks, so only open a new one.
                if not os.path.exists(name):
                    os.close(_open(name))
        except OSError as error:
            raise StoreError(f"{state_dir}: cannot hold Foresign's state ({error.strerror})") from None

    def purge(self, *, thorough: bool) -> bool:
        with self._explained(), self._engine.connect() as connection:
            # `secure_delete` zeroes what is deleted. A rewrite also drops any copy that moving rows left behind.
            if thorough and os.path.getsize(self.name) < MAX_REWRITTEN_BYTES:
                with self._turn():
                    connection.exec_driver_sql("VACUUM")
            connection.exec_driver_sql("PRAGMA busy_timeout=100")  # writers wait for as long as this does
            try:
                for _ in range(PURGE_ATTEMPTS):
                    with self._turn():
                        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0] == 0:
                            return True
                    time.sleep(0.4)
                return False
            finally:
                connection.invalidate()

    def be_present(self, process: str) -> None:
        if process not in self._presences:
            self._presences[process] = _open(self._folder / f"{process}.lock")
            fcntl.flock(self._presences[process], fcntl.LOCK_EX)

    def is_present(self, process: str) -> bool:
        with suppress(FileNotFoundError), (path := self._folder / f"{process}.lock").open() as file:
            if not _try_lock(file.fileno(), fcntl.LOCK_SH):
                return True
            path.unlink()
        return False

    def close(self) -> None:
        with self._threads:
            super().close()
            os.close(self._lock)
            for process, descriptor in self._presences.items():
                (self._folder / f"{process}.lock").unlink(missing_ok=True)
                os.close(descriptor)

    def _begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def _begin_writing(self) -> Connection:
        self._writer = self._writer or self._engine.connect()
        self._writer.exec_driver_sql("BEGIN IMMEDIATE")
        return self._writer

    @contextmanager
    def _turn(self) -> Iterator[None]:
        # SQLite backs off for up to 100 ms between tries for its own lock, which starves writers under load.
        with self._threads:
            deadline = time.monotonic() + BUSY_SECONDS
            while not _try_lock(self._lock):
                if time.monotonic() > deadline:
                    raise StoreError(f"{self.name}: another process has held the write lock for {BUSY_SECONDS} s")
                time.sleep(0.0005)
            try:
                yield
            finally:
                fcntl.flock(self._lock, fcntl.LOCK_UN)


def _open(path: Path | str) -> int:
    return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)


def _try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    # `fullfsync` matters on macOS, where a plain fsync stops at the drive's cache.
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "fullfsync=ON",
        "secure_delete=ON",
        "case_sensitive_like=ON",
    ):
        connection.execute(f"PRAGMA {pragma}")
