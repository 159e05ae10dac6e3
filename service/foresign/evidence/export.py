"""Writing the native export."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from sqlalchemy import Connection, select

from foresign.store.log import RECORD, Log
from foresign.store.records import PAGE, newest_checkpoint
from foresign.store.selection import Selection
from foresign_audit.export import checkpoint_line, header_line, record_line


def export_lines(connection: Connection) -> Iterator[str]:
    note = newest_checkpoint(connection)
    yield header_line(note.partition("\n")[0], {})
    query = select(RECORD.c.position, RECORD.c.body, RECORD.c.leaf, RECORD.c.details).order_by(RECORD.c.position)
    for row in connection.execute(query.execution_options(yield_per=PAGE)):
        yield record_line(*row)
    yield checkpoint_line(note)


FORMATS = ("jsonl",)


@dataclass(frozen=True)
class Order:
    format: str
    selection: Selection
    operator: str
    suffix = "jsonl"


def export(log: Log, order: Order, file: IO[str]) -> None:
    with log.database.reading() as connection:
        file.writelines(export_lines(connection))
