"""Writing the receipt for one record."""

import json

from sqlalchemy import select

from foresign.errors import ForesignError
from foresign.model.text import JsonObject
from foresign.store.log import RECORD
from foresign.store.records import Snapshot, newest, of_type, scan
from foresign_audit.note import to_base64
from foresign_audit.proof import consistency_spans, inclusion_spans, prove
from foresign_audit.receipt import RECEIPT_FORMAT


def receipt_for(snapshot: Snapshot, index: int, *, details: bool, extends: int | None) -> JsonObject:
    """`extends` is the size of an earlier checkpoint to prove that the log extends."""
    connection, size = snapshot.connection, snapshot.checkpoint.size
    if index >= size or not (found := newest(connection, RECORD.c.position == index, limit=1, details=details)):
        raise ForesignError(f"the log has no record {index}", advice="see `foresign audit tail`")
    if extends is not None and not 0 < extends <= size:
        raise ForesignError(f"the earlier checkpoint has {extends} records, and the log has only {size}")

    def proof(spans: list[range]) -> list[str]:
        leaves = select(RECORD.c.leaf).order_by(RECORD.c.position).execution_options(yield_per=5000)
        return list(map(to_base64, prove(spans, connection.scalars(leaves))))

    keys = scan(connection, of_type("key"))
    return {
        "format": RECEIPT_FORMAT,
        "record": {
            "type": "record",
            "index": index,
            "body": found[0].body_text,
            "details": json.loads(found[0].details_text or "{}"),
        },
        "inclusion": proof(inclusion_spans(index, size)),
        **({"since": extends, "consistency": proof(consistency_spans(extends, size))} if extends else {}),
        "note": snapshot.note,
        "successions": [entry.body["succession"] for entry in keys if "succession" in entry.body],
    }
