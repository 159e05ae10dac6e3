"""Large work in batches: transactions that calls can pass between, and pages that fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
Progress = Callable[[int, int], object]
"""It is told how many records are done, and how many there are."""

BATCH_BYTES = 2 * 1024 * 1024
ROW_BYTES = 1024
"""What a row costs besides its content."""


def ignore_progress(_done: int, _total: int) -> None:
    pass


def in_batches(sized: Iterable[tuple[T, int | None]], most: int | None = None) -> Iterator[list[T]]:
    batch: list[T] = []
    room = BATCH_BYTES
    for item, size in sized:
        if ((room := room - ROW_BYTES - (size or 0)) < 0 or len(batch) == most) and batch:
            yield batch
            batch, room = [], BATCH_BYTES - (size or 0)
        batch.append(item)
    if batch:
        yield batch
