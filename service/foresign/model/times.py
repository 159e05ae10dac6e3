"""Times and durations as text. Times are UTC, in RFC 3339 of one length, so that text order is time order."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator

UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
UNITS = ("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)
MAX_SECONDS = 100 * 366 * 86400
MAX_SKEW_SECONDS = 300
"""How far two replicas' clocks may differ before one is taken to be wrong."""


def stamp(moment: datetime, plus_seconds: float = 0) -> str:
    if plus_seconds:
        moment += timedelta(seconds=plus_seconds)
    return moment.isoformat(timespec="microseconds")[:26] + "Z"


def parse_duration(value: object) -> float:
    """Seconds from a number, or from text such as `90s`, `15m`, `24h` or `7d`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", str(value).strip())
    if not match or not 0 < (seconds := float(match[1]) * UNIT_SECONDS[match[2]]) <= MAX_SECONDS:
        raise ValueError(f"{value!r} is not a duration such as 30, '15m', '24h' or '7d'")
    return seconds


Seconds = Annotated[float, BeforeValidator(parse_duration)]


def parse_moment(text: str, now: datetime) -> datetime:
    """From a date or time in ISO 8601, which is in UTC unless it says otherwise, or from a duration before now."""
    try:
        if re.fullmatch(r"[\d.]+ ?[smhdw]", text := text.strip()):
            return now - timedelta(seconds=parse_duration(text))
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:60]!r} is not a time such as 2026-10-01, 2026-10-01T09:30Z or 24h") from None


def in_words(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in UNITS if seconds % size == 0), UNITS[-1])
    return f"{seconds / size:g} {unit}{'s' * (seconds != size)}"


def when(time: str) -> str:
    return time[:19].replace("T", " ")
