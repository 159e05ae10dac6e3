"""A token bucket for each principal."""

import math
import time

from cachetools import TTLCache


class RateLimit:
    def __init__(self, per_minute: int) -> None:
        self._capacity = per_minute
        self._buckets: TTLCache[str, tuple[float, float]] = TTLCache(math.inf, ttl=60)  # by then it is full

    def wait_for(self, principal: str) -> float:
        """Count a request and return 0, or return the seconds until one would be admitted."""
        now = time.monotonic()
        tokens, updated = self._buckets.get(principal, (self._capacity, now))
        tokens = min(self._capacity, tokens + (now - updated) * self._capacity / 60)
        self._buckets[principal] = (tokens - 1 if tokens >= 1 else tokens), now
        return max(0, 1 - tokens) * 60 / self._capacity
