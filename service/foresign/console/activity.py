"""The log: its records, one call's story, whether it verifies, and its export."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from sqlalchemy import Connection
from starlette.responses import Response, StreamingResponse

from foresign.console.exchange import Exchange, see
from foresign.errors import ForesignError, StoreError
from foresign.evidence.export import FORMATS, export
from foresign.evidence.order import Order
from foresign.evidence.self_check import SelfCheck
from foresign.evidence.statistics import timeline
from foresign.model.text import JsonObject
from foresign.store.log import RECORD
from foresign.store.records import newest, story_of
from foresign.store.selection import Selection
from foresign.store.store import Store

FILTERS = ("since", "until", "principal", "capability", "decision")
ROWS = 50
MAX_STORY = 100
LAST_INDEX = 2**62


class Activity:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._check = SelfCheck(store.log)
        self._checking: asyncio.Task[None] | None = None

    async def records(self, exchange: Exchange) -> Response:
        typed, now = {name: exchange.query(name) for name in FILTERS}, self._store.log.clock()
        try:
            selection = Selection.parse(now, **typed)
        except ForesignError as error:
            return await exchange.page("activity", 400, typed=typed, problem=str(error), check=self._check)
        before = exchange.query("before")
        page = RECORD.c.position < (int(before) if before.isdecimal() and len(before) < 18 else LAST_INDEX)

        def gather(connection: Connection) -> JsonObject:
            # An outcome is told in its call's story.
            listed = [*selection.conditions, page, RECORD.c.type != "outcome"]
            entries = newest(connection, *listed, limit=ROWS + 1, details=False)[::-1]
            older = entries[ROWS - 1].index if len(entries) > ROWS else None
            return {"entries": entries[:ROWS], "older": older, "timeline": timeline(connection, selection, now)}

        found = await self._store.read(gather)
        return await exchange.page(
            "activity", typed=typed, problem=None, formats=FORMATS, check=await self._checked(), **found
        )

    async def story(self, exchange: Exchange) -> Response:
        index = min(exchange.request.path_params["index"], LAST_INDEX)
        if not (found := await self._store.read(lambda it: newest(it, RECORD.c.position == index, limit=1))):
            raise ForesignError("there is no such record")
        entries = await self._store.read(lambda it: story_of(it, found[0], MAX_STORY))
        return await exchange.page("story", subject=found[0], entries=entries)

    async def integrity(self, exchange: Exchange) -> Response:
        return await exchange.page("integrity_page", check=await self._checked())

    async def verify_again(self, _exchange: Exchange) -> Response:
        self._check = SelfCheck(self._store.log)
        return see("/console/activity")

    async def export(self, exchange: Exchange) -> Response:
        selection = Selection.parse(self._store.log.clock(), **{name: exchange.form.get(name) for name in FILTERS})
        order = Order(exchange.form.get("format", ""), selection, exchange.viewer.person.id)
        # Written whole before a byte is sent, so that a failure never looks like a short log.
        folder = None if exchange.config.database else exchange.config.state_dir
        file = tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=folder)  # noqa: SIM115
        await asyncio.to_thread(export, self._store.log, order, file)
        headers = {"content-disposition": f'attachment; filename="foresign-audit.{order.suffix}"'}
        return StreamingResponse(_chunks(file), headers=headers, media_type="application/octet-stream")

    async def _checked(self) -> SelfCheck:
        """A long log is checked in the background, and the page shows how far that has got."""
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._catch_up())
        await asyncio.wait([self._checking], timeout=0.3)
        return self._check

    async def _catch_up(self) -> None:
        with suppress(StoreError):
            while await asyncio.to_thread(self._check.advance):
                pass


def _chunks(file: IO[str]) -> Iterator[str]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(1 << 18), "")
