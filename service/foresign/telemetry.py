"""Operational logs. They go to standard error and never hold arguments, results or secrets."""

import logging
import sys
import traceback

import structlog


def configure_logging(level: str = "info") -> None:
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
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
