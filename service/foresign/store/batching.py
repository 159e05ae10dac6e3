"""Large work in portions: transactions that calls can pass between, and pages that fit in memory."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

PORTION_BYTES = 2 * 1024 * 1024
ROW_BYTES = 1024
"""What a row costs besides its content."""


def in_batches(sized: Iterable[tuple[T, int | None]], most: int | None = None) -> Iterator[list[T]]:
    portion: list[T] = []
    room = PORTION_BYTES
    for item, size in sized:
        if ((room := room - ROW_BYTES - (size or 0)) < 0 or len(portion) == most) and portion:
            yield portion
            portion, room = [], PORTION_BYTES - (size or 0)
        portion.append(item)
    if portion:
        yield portion
