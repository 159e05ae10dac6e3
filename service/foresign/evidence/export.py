"""Exporting the log. An export is logged first, and then written from one snapshot."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

from sqlalchemy import null, select

from foresign.errors import ForesignError
from foresign.evidence import ocsf, report, spreadsheet
from foresign.evidence.order import Order, Progress, in_order
from foresign.evidence.search import ERASABLE
from foresign.model.text import to_json
from foresign.store.log import RECORD, Log
from foresign.store.records import PAGE, Snapshot, snapshot_of
from foresign_audit.export import checkpoint_line, header_line, record_line


def native_lines(snapshot: Snapshot, order: Order, on_progress: Progress) -> Iterator[str]:
    """Every record is there whatever the selection, which is what shows that nothing was left out."""
    yield header_line(snapshot.checkpoint.origin)
    if order.details and order.search.as_json():
        yield from _with_chosen_details(snapshot, order, on_progress)
    else:
        details = RECORD.c.details if order.details else null()
        query = select(RECORD.c.position, RECORD.c.body, RECORD.c.leaf, details).order_by(RECORD.c.position)
        for rows in snapshot.connection.execute(query.execution_options(yield_per=PAGE)).partitions():
            on_progress(rows[0].position, snapshot.checkpoint.size)
            yield "".join([record_line(*row) for row in rows])
    yield checkpoint_line(snapshot.note)


def _with_chosen_details(snapshot: Snapshot, order: Order, on_progress: Progress) -> Iterator[str]:
    leaves = select(RECORD.c.leaf).order_by(RECORD.c.position).execution_options(yield_per=PAGE)
    for (entry, story), leaf in zip(in_order(snapshot, on_progress), snapshot.connection.scalars(leaves), strict=False):
        explains_the_rest = entry.body["type"] in ("policy", "tool") or entry.index == order.record
        is_disclosed = explains_the_rest or order.wants(entry, story)
        yield record_line(entry.index, entry.body_text, leaf, entry.details_text if is_disclosed else None)


FORMATS: dict[str, Callable[[Snapshot, Order, Progress], Iterator[str]]] = {
    "jsonl": native_lines,
    "csv": spreadsheet.lines,
    "ocsf": ocsf.lines,
    "html": report.lines,
}


def announce(log: Log, order: Order) -> Order:
    if order.format not in FORMATS:
        raise ForesignError(f"there is no format {order.format[:40]!r}", advice=f"choose one of {', '.join(FORMATS)}")
    filters = order.search.as_json()
    typed = {name: filters.pop(name) for name in ERASABLE if name in filters}
    fields = {"format": order.format, "selection": filters, "details": order.details, "operator": order.operator}
    details = {"search": to_json(typed)} if typed else None
    return replace(order, record=log.write(lambda transaction: transaction.append("export", fields, details)))


def export(log: Log, order: Order, file: IO[str], on_progress: Progress = lambda _done, _total: None) -> None:
    with ExitStack() as stack:
        # A report rests on the log as it was before its own record, which a native export made just earlier matches.
        earlier = stack.enter_context(snapshot_of(log)) if order.format == "html" else None
        order = announce(log, order)
        file.writelines(FORMATS[order.format](earlier or stack.enter_context(snapshot_of(log)), order, on_progress))
