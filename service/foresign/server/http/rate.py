"""A token bucket for each principal."""

import time

MAX_BUCKETS = 10_000


class RateLimit:
    def __init__(self, per_minute: int) -> None:
        self._capacity = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}

    def wait_for(self, principal: str) -> float:
        """Count a request and return 0, or return the seconds until one would be admitted."""
        now = time.monotonic()
        if len(self._buckets) >= MAX_BUCKETS and principal not in self._buckets:
            self._buckets = {name: it for name, it in self._buckets.items() if now - it[1] < 60}  # the rest are full
        tokens, updated = self._buckets.get(principal, (self._capacity, now))
        tokens = min(self._capacity, tokens + (now - updated) * self._capacity / 60)
        self._buckets[principal] = (tokens - 1 if tokens >= 1 else tokens), now
        return max(0, 1 - tokens) * 60 / self._capacity
