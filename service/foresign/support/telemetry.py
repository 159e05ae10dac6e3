"""Operational logs and measurements. Logs go to standard error and never hold arguments, results or secrets."""

import atexit
import io
import logging
import os
import sys
import threading
import traceback
from collections import deque
from contextlib import suppress

import structlog

from foresign.support.variables import without_secrets

STANDARD_ERROR = 2
SPOOL_SECONDS = 0.1
MAX_SPOOLED = 10_000


class Meter:
    """Where measurements go. This one drops them; over HTTP, Prometheus has them."""

    def decided(self, server: str, decision: str, cause: str) -> None:
        return

    def finished(self, server: str, status: str) -> None:
        return

    def timed(self, stage: str, seconds: float) -> None:
        return


class _Spool(io.StringIO):
    """Keeps a standard error that is full, or that nobody reads, from stalling calls. The oldest lines are dropped."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=MAX_SPOOLED)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._drain, name="log-spool", daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def write(self, line: str) -> int:
        self._lines.append(line)
        return len(line)

    def flush(self) -> None:
        return

    def _drain(self) -> None:
        while not self._closing.wait(SPOOL_SECONDS) or self._lines:
            data = "".join(self._lines.popleft() for _ in range(len(self._lines))).encode(errors="replace")
            with suppress(OSError):
                while data:
                    data = data[os.write(STANDARD_ERROR, data) :]

    def _finish(self) -> None:
        self._closing.set()
        self._thread.join(1)


def configure_logging(level: str = "info", *, spooled: bool = False) -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            lambda _logger, _level, line: without_secrets(line),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(_Spool() if spooled else sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryLogs()], level=logging.WARNING, force=True)


def describe_bug(error: BaseException) -> dict[str, str]:
    """Log fields that locate an unexpected exception. Its text is left out, as it may quote a call."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = " > ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames)
    return {"exception": type(error).__name__, "where": where}


class _LibraryLogs(logging.Handler):
    """Passes on libraries' warnings without the values that they would interpolate."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        # Without arguments there is no telling a template from a finished f-string, so keep only its start.
        template = str(record.msg) if record.args else str(record.msg).partition(":")[0].partition("\n")[0]
        structlog.get_logger().warning(template[:120], library=record.name, **(describe_bug(error) if error else {}))
