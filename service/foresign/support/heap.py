"""What a server does once it has started."""

import ctypes
import gc
from contextlib import suppress


def tidy_heap() -> None:
    """Give back what start-up used, and keep what it loaded out of every later collection, which pauses calls."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)  # by default, one message of a million values sets off many full collections
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
