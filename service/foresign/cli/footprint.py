"""Keeping a server small and quick to start, since every stdio client starts its own."""

import ctypes
import gc
import sys
from contextlib import suppress

# Our libraries import these wherever they are installed. A server has no use for their 10 MB.
NEVER_USED = ("rich", "greenlet")
USED_OVER_HTTP = ("uvicorn", "click")


def start_small(*, over_http: bool) -> None:
    """Call this before importing the server."""
    for name in NEVER_USED if over_http else NEVER_USED + USED_OVER_HTTP:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    _defer_wire_validators()


def settle() -> None:
    """Give back what start-up used, and keep what it loaded out of every later collection, which pauses calls."""
    gc.collect()
    gc.freeze()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _defer_wire_validators() -> None:
    """The SDK has a validator for every message of every revision. Build each when a peer first needs it."""
    from mcp_types._wire_base import WireModel

    WireModel.model_config["defer_build"] = True
