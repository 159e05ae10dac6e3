"""Putting a restored state in the place of the current one, which nothing else may use meanwhile."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, insert, inspect
from sqlmodel import SQLModel

from foresign.config import Config
from foresign.errors import FileError, StoreError
from foresign.evidence.backup import archive
from foresign.evidence.search.index_tables import WORDS
from foresign.store.database import InUseError
from foresign.store.log import RECORD
from foresign.store.postgres import Postgres
from foresign.store.sqlite import FILE_NAME, Sqlite, claiming
from foresign.support.files import is_locked

SQLITE_FILES = FILE_NAME, f"{FILE_NAME}-wal", f"{FILE_NAME}-shm"


class CurrentDatabase(ABC):
    """The database that is to be replaced. It may be damaged, or gone."""

    @abstractmethod
    def keep(self, folder: Path, time: str) -> None:
        """Put a copy of whatever there is in this folder, which has the key already."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def replace_with(self, staged: Path) -> None:
        """With the SQLite database in that folder."""


@contextmanager
def claimed(config: Config) -> Iterator[CurrentDatabase]:
    if lacking := config.lacking("database"):
        raise FileError(config.file, lacking[0])
    if is_locked(config.file):  # a server whose folder was deleted holds no claim on the new one
        raise InUseError(config.file, alone=True)
    config.state_dir.mkdir(0o700, parents=True, exist_ok=True)
    if config.database:
        with closing(Postgres(config.database)) as database:
            database.claim(alone=True)
            yield _InPostgres(database)
    else:
        with claiming(config.state_dir, alone=True):
            yield _InSqlite(config.state_dir)


class _InSqlite(CurrentDatabase):
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir

    def keep(self, folder: Path, time: str) -> None:
        """Byte for byte, as it may be past reading."""
        for name in SQLITE_FILES:
            if (self._folder / name).exists():
                shutil.copy(self._folder / name, folder)
                sync(folder / name)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        if not (self._folder / FILE_NAME).exists():
            raise StoreError(f"{self._folder}: there is no database")
        with closing(Sqlite(self._folder)) as database, database.reading() as connection:
            yield connection

    def replace_with(self, staged: Path) -> None:
        # An old write-ahead log would be played into the new file. The database goes first, so that a crash here leaves
        # a log that is plainly gone, and not one that lacks its last commits.
        for name in SQLITE_FILES:
            (self._folder / name).unlink(missing_ok=True)
        sync(self._folder)
        os.replace(staged / FILE_NAME, self._folder / FILE_NAME)
        sync(self._folder)


class _InPostgres(CurrentDatabase):
    def __init__(self, database: Postgres) -> None:
        self._database = database

    def keep(self, folder: Path, time: str) -> None:
        files = {key.name: key.read_bytes() for key in folder.glob(archive.KEY)}
        with self.reading() as connection:
            if inspect(connection).has_table(RECORD.name):
                archive.write(folder / "backup.zip", connection, files, time)

    def reading(self) -> AbstractContextManager[Connection]:
        return self._database.reading()

    def replace_with(self, staged: Path) -> None:
        """In one transaction. The tables stay, and with them whatever rights were granted on them."""
        tables = SQLModel.metadata.sorted_tables
        with closing(Sqlite(staged)) as source, source.reading() as restored, self._database.writing() as connection:
            self._database.migrate(connection)
            SQLModel.metadata.create_all(connection)
            quote = connection.dialect.identifier_preparer.quote
            connection.exec_driver_sql(f"TRUNCATE {', '.join(quote(table.name) for table in (*tables, WORDS))}")
            for table in tables:
                for rows in archive.rows_of(restored, table):
                    connection.execute(insert(table), rows)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
