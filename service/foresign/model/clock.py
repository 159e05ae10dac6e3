"""The clock, and ids that are made from it."""

import random
import time
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]


def system_clock() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """A unique id that sorts by age, which keeps database indexes append-only. It is never a credential."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{random.getrandbits(56):014x}"
