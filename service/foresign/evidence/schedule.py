"""What a running server does for the evidence by the clock: publishing checkpoints, and retention."""

import asyncio
import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog

from foresign.config import Config
from foresign.errors import ForesignError
from foresign.evidence.erasure.erasing import erase, purge
from foresign.model.times import stamp
from foresign.store import outbox
from foresign.store.log import Log, Transaction
from foresign.store.records import newest_checkpoint
from foresign.store.selection import Selection
from foresign.store.store import Store
from foresign.support.files import replacing
from foresign_audit.checkpoint import Checkpoint
from foresign_audit.note import split_note

RETENTION_SECONDS = 3600
NOTICE_SECONDS = 24 * 3600

logger = structlog.get_logger()


class Publisher:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._config = config
        self._published: str | None = None

    async def run(self) -> None:
        try:
            while True:
                await self._publish()
                await asyncio.sleep(self._config.audit.checkpoint_interval)
        finally:
            await self._publish()  # the last calls are covered too

    async def _publish(self) -> None:
        try:
            await self._store.write(lambda _: None)  # outcomes that are still queued come first
            # Read outside any write, as a checkpoint must never get out before its commit.
            if (note := await self._store.read(newest_checkpoint)) == self._published:
                return
            if webhooks := self._config.webhooks_for("checkpoint"):
                await self._store.write(partial(_post, webhooks=webhooks, note=note))
            if folder := self._config.audit.checkpoint_dir:
                await asyncio.to_thread(_save, folder, note)
            self._published = note
        except (ForesignError, OSError) as error:
            logger.error("a checkpoint could not be published", cause=str(error))


def _post(transaction: Transaction, webhooks: list[str], note: str) -> None:
    outbox.post(transaction, webhooks, "checkpoint.published", {"note": note}, stamp(transaction.now, NOTICE_SECONDS))


def _save(folder: Path, note: str) -> None:
    """The name has part of the root, so that a fork never overwrites the checkpoint that would expose it."""
    checkpoint = Checkpoint.parse(split_note(note)[0])
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / f"{checkpoint.size:012}-{checkpoint.root.hex()[:8]}.checkpoint").exists():
        with replacing(path) as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(note)


async def enforce_retention(log: Log, seconds: float) -> None:
    stopping, purge_is_owed = threading.Event(), threading.Event()

    def stop_if_asked(_done: int, _total: int) -> None:
        if stopping.is_set():
            raise InterruptedError

    def sweep() -> None:
        with suppress(InterruptedError):
            if erase(log, Selection(until=stamp(log.clock(), -seconds)), "retention", on_progress=stop_if_asked):
                purge_is_owed.set()
            if purge_is_owed.is_set():
                purge(log, thorough=False)
                purge_is_owed.clear()

    while True:
        sweeping = asyncio.ensure_future(asyncio.to_thread(sweep))
        try:
            await asyncio.shield(sweeping)
        except ForesignError as error:
            logger.error("retention could not be enforced", cause=str(error))
        except asyncio.CancelledError:
            stopping.set()
            await asyncio.wait([sweeping])
            raise
        await asyncio.sleep(min(RETENTION_SECONDS, seconds))
