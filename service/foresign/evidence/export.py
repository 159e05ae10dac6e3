"""Exporting the log. An export is logged first, and then written from one snapshot that includes that record."""

from collections.abc import Callable, Iterator
from typing import IO

from sqlalchemy import case, null, select

from foresign.errors import ForesignError
from foresign.evidence import ocsf, report, spreadsheet
from foresign.evidence.order import Order, Progress
from foresign.store.log import RECORD, Log
from foresign.store.records import PAGE, Snapshot, snapshot_of
from foresign_audit.export import checkpoint_line, header_line, record_line


def native_lines(snapshot: Snapshot, order: Order, on_progress: Progress) -> Iterator[str]:
    """Every record is there whatever the selection, which is what shows that nothing was left out."""
    yield header_line(snapshot.checkpoint.origin)
    explains_decisions = RECORD.c.type.in_(["policy", "tool"])
    details = case((order.chosen | explains_decisions, RECORD.c.details)) if order.details else null()
    query = select(RECORD.c.position, RECORD.c.body, RECORD.c.leaf, details).order_by(RECORD.c.position)
    for rows in snapshot.connection.execute(query.execution_options(yield_per=PAGE)).partitions():
        on_progress(rows[0].position, snapshot.checkpoint.size)
        yield "".join([record_line(*row) for row in rows])
    yield checkpoint_line(snapshot.note)


FORMATS: dict[str, Callable[[Snapshot, Order, Progress], Iterator[str]]] = {
    "jsonl": native_lines,
    "csv": spreadsheet.lines,
    "ocsf": ocsf.lines,
    "html": report.lines,
}


def announce(log: Log, order: Order) -> None:
    if order.format not in FORMATS:
        raise ForesignError(f"there is no format {order.format[:40]!r}", advice=f"choose one of {', '.join(FORMATS)}")
    fields = {"format": order.format, "selection": order.selection.as_json(), "details": order.details}
    log.write(lambda transaction: transaction.append("export", {**fields, "operator": order.operator}))


def export(log: Log, order: Order, file: IO[str], on_progress: Progress = lambda _done, _total: None) -> None:
    announce(log, order)
    with snapshot_of(log) as snapshot:
        file.writelines(FORMATS[order.format](snapshot, order, on_progress))
