"""The log as CSV that a spreadsheet opens without taking any of it for a formula."""

import csv
import io
import json
import re
from collections.abc import Iterator
from functools import lru_cache

from foresign.evidence.order import Order, Progress
from foresign.model.text import shorten, visible
from foresign.store.records import Entry, Snapshot

NAMES = (
    "type",
    "call",
    "principal",
    "capability",
    "decision",
    "dispatched",
    "dry_run",
    "rules",
    "cause",
    "status",
    "approval",
    "approvers",
    "policy",
)
DETAILS = ("reason", "arguments", "result")
MAX_CELL = 32_000
FORMULA = "[=+\\-@\uff1d\uff0b\uff0d\uff20]"
READ_AS_VALUE = re.compile(rf"\s*{FORMULA}|[\d.,:/ eE%$-]+\Z")
# Where the list separator is a semicolon, a spreadsheet starts a new cell at each one, whatever the quotes.
BEFORE_FORMULA = re.compile(rf';(?=[\s"\\]*{FORMULA})')


def lines(snapshot: Snapshot, order: Order, on_progress: Progress) -> Iterator[str]:
    buffer = io.StringIO("\ufeff")  # without the mark, Excel reads the file in a local encoding
    buffer.seek(1)
    writer = csv.writer(buffer)
    writer.writerow(["index", "time", *NAMES, "summary", *DETAILS])
    for entry in order.entries(snapshot.connection, snapshot.checkpoint.size, on_progress):
        writer.writerow(_row(entry))
        if buffer.tell() > 1 << 16:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _row(entry: Entry) -> list[object]:
    body, sealed = entry.body, json.loads(entry.details_text or "{}")
    reason, arguments, result = (sealed[name]["value"] if name in sealed else "" for name in DETAILS)
    fields = [_field(body[name]) if name in body else "" for name in NAMES]
    # In JSON, the escape means the same as the semicolon.
    as_json = [text and _as_text(BEFORE_FORMULA.sub(r"\\u003b", text)) for text in (arguments, result)]
    prose = _as_text(entry.summary), reason and _as_text(json.loads(reason))
    return [entry.index, body["time"], *fields, *prose, *as_json]


def _field(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return _as_name(", ".join(value) if isinstance(value, list) else str(value))


def _as_text(text: str) -> str:
    text = BEFORE_FORMULA.sub(";'", shorten(visible(text), MAX_CELL))
    return f"'{text}" if READ_AS_VALUE.match(text) else text


_as_name = lru_cache(maxsize=1024)(_as_text)  # a few names fill most cells
