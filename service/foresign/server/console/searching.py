"""Reading through the search index, without keeping a page waiting for long."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection

from foresign.evidence import index
from foresign.store.store import Store

T = TypeVar("T")

CATCH_UP_SECONDS = 3


async def searched(store: Store, query: Callable[[Connection], T]) -> tuple[T, int]:
    """The answer, and how many records the index had yet to take in, which the page must own up to."""
    reached, size = await store.read(index.standing)
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while reached < size and time.monotonic() < deadline:
        reached, _ = await asyncio.to_thread(index.advance, store.log.database)
    return await store.read(query), max(0, size - reached)
