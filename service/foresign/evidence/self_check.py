"""Checking the stored log as an auditor would check an export, a stretch at a time."""

import json

from sqlalchemy import select

from foresign.store.log import RECORD, Log, look_up_columns
from foresign.store.records import PAGE, newest_checkpoint
from foresign_audit.checkpoint import Checkpoint
from foresign_audit.errors import VerificationError
from foresign_audit.record import check_details
from foresign_audit.tree import Tree, leaf_hash

STRETCH = 20_000


class SelfCheck:
    """Each record is read once, so only a new check notices a later change to an old record."""

    def __init__(self, log: Log) -> None:
        self.verified: Checkpoint | None = None
        self.fault: str | None = None
        self.size = 0
        self._log = log
        self._tree = Tree()

    @property
    def checked(self) -> int:
        return self._tree.size

    @property
    def is_complete(self) -> bool:
        return self.verified is not None and self.verified.size == self.size

    def advance(self) -> bool:
        """Return whether there is more to check."""
        try:
            return self.fault is None and self._check_stretch()
        except (VerificationError, ValueError, AttributeError, KeyError) as error:
            self.fault = f"At record {self.checked:,}: {error}."
            return False

    def _check_stretch(self) -> bool:
        tree = self._tree
        with self._log.database.reading() as connection:
            head = self._log.open_checkpoint(newest_checkpoint(connection))
            self.size, end = head.size, min(head.size, tree.size + STRETCH)
            stretch = select(RECORD).where(RECORD.c.position.between(tree.size, end - 1)).order_by(RECORD.c.position)
            for row in connection.execute(stretch.execution_options(yield_per=PAGE)).mappings():
                if row["position"] != tree.size:
                    break
                body = json.loads(row["body"])
                # Filters and totals rest on the columns, which no signature covers.
                if row["leaf"] != leaf_hash(row["body"].encode()) or any(
                    row[name] != it for name, it in look_up_columns(body).items()
                ):
                    raise VerificationError("it was altered")
                check_details(body, json.loads(row["details"] or "{}"))
                tree.append(row["leaf"])
        if tree.size != end:
            raise VerificationError("it is missing")
        if tree.size == head.size:
            if tree.root() != head.root:
                raise VerificationError("the records up to here do not hash to the signed root")
            self.verified = head
        return tree.size < head.size
