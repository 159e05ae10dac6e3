"""Keeping one principal's large input from holding up everybody else's calls."""

import asyncio
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# A call gives up the interpreter dozens of times, and by default would wait 5 ms to get it back each time.
SWITCH_SECONDS = 0.0002


class KeyedLock:
    """A lock for each name, which exists only while somebody holds or awaits it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def of(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


class Offloader:
    """Threads for work that grows with its input. Each principal has at most one at a time."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(8, "offload")
        self._locks = KeyedLock()
        self._busy = 0
        self._usual_switch = sys.getswitchinterval()

    async def run(self, principal: str, work: Callable[[], T], *, large: bool = True) -> T:
        """Work that is not large is done on the spot, without suspending."""
        if not large:
            return work()
        await (lock := self._locks.of(principal)).acquire()
        self._busy += 1
        sys.setswitchinterval(SWITCH_SECONDS)
        working = asyncio.get_running_loop().run_in_executor(self._threads, work)
        working.add_done_callback(partial(self._finished, lock))  # a caller that leaves cannot stop its thread
        return await asyncio.shield(working)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _finished(self, lock: asyncio.Lock, _working: object) -> None:
        lock.release()
        self._busy -= 1
        if not self._busy:
            sys.setswitchinterval(self._usual_switch)
