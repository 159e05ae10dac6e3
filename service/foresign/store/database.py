"""Connections, the lock that serialises writers, and the schema's version."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from foresign.errors import ForesignError, StoreError

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 10
PURGE_ATTEMPTS = 60


def known_revisions() -> list[str]:
    """Oldest first. Read from the file names, as importing Alembic would slow every start."""
    return sorted(file.name.partition("_")[0] for file in MIGRATIONS.glob("versions/[0-9]*.py"))


class Database:
    def __init__(self, state_dir: Path) -> None:
        self.name = str(state_dir / "foresign.db")
        self._threads = threading.Lock()
        self._writer: Connection | None = None
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(state_dir / "write.lock", os.O_CREAT | os.O_RDWR, 0o600)
            with self._turn():
                # Closing any descriptor of a database drops the process's SQLite locks, so only open a new one.
                if not os.path.exists(self.name):
                    os.close(os.open(self.name, os.O_CREAT | os.O_RDWR, 0o600))
        except OSError as error:
            raise StoreError(f"{state_dir}: cannot hold Foresign's state ({error.strerror})") from None
        self._engine = create_engine(
            URL.create("sqlite", database=self.name),
            connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure_sqlite)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection that sees one snapshot, whatever is committed meanwhile."""
        with self._explained(), self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The only write transaction among all processes. It is on disk when the block ends."""
        with self._explained(), self._turn():
            connection = self._writer = self._writer or self._engine.connect()
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                connection.commit()
            except ForesignError:
                connection.rollback()
                raise
            except BaseException:
                # After a failed commit nothing is known about the connection, so the next write gets a new one.
                self._writer = None
                connection.invalidate()
                connection.close()
                raise

    def migrate(self, connection: Connection) -> None:
        revisions = known_revisions()
        current = None
        if inspect(connection).has_table("alembic_version"):
            current = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if current == revisions[-1]:
            return
        if current is not None and current not in revisions:
            raise StoreError(f"{self.name}: written by a newer release (schema {current})", advice="upgrade Foresign")

        from alembic import command
        from alembic.config import Config

        alembic = Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(alembic, "head")

    def purge(self, *, rewrite: bool) -> bool:
        """Take deleted bytes out of the files. Return False if a reader still needs the old ones."""
        with self._explained(), self._engine.connect() as connection:
            if rewrite:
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

    def close(self) -> None:
        with self._threads:
            if self._writer:
                self._writer.close()
            self._engine.dispose()
            os.close(self._lock)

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

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise StoreError(f"{self.name}: " + str(cause).partition("\n")[0]) from error


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # `fullfsync` matters on macOS, where a plain fsync stops at the drive's cache.
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "fullfsync=ON",
        "secure_delete=ON",
        "case_sensitive_like=ON",
    ):
        connection.execute(f"PRAGMA {pragma}")
