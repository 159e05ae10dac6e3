"""Newline-delimited messages with a ceiling on their size."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from foresign.model.arguments import decode_at_once

EDGE_BYTES = 1024

_ID = rb'"id"\s*:\s*(-?\d{1,20}|"[^"\\]{0,200}")'
_FLAT_MEMBER = rb'"\w+"\s*:\s*"[^"\\]*"'
_LEADING_ID = re.compile(rb"\s*\{\s*(?:%s\s*,\s*)*%s" % (_FLAT_MEMBER, _ID))
_TRAILING_ID = re.compile(rb"[,{]\s*%s(?:\s*,\s*%s)*\s*\}\s*\Z" % (_ID, _FLAT_MEMBER))


@dataclass(frozen=True)
class Unreadable:
    """A line that was too long or not JSON, and what its two ends reveal about it."""

    problem: str
    id: int | str | None = None
    is_request: bool = True

    @classmethod
    def from_edges(cls, problem: str, line: bytes) -> "Unreadable":
        start, end = line[:EDGE_BYTES], line[-EDGE_BYTES:]
        # Only a top-level id will do: one from inside the arguments would answer somebody else's request.
        match = _LEADING_ID.match(start) or _TRAILING_ID.search(end)
        try:
            request_id = json.loads(match[1]) if match else None
        except ValueError:
            request_id = None
        kind = re.search(rb'"(method|params|result|error)"\s*:', start)
        return cls(problem, request_id, is_request=not kind or kind[1] in (b"method", b"params"))


def parse(line: bytes, parse_float: Callable[[str], Any] | None = None) -> Any:
    if not parse_float:
        with suppress(ValueError):
            return decode_at_once(from_json, line)
    try:
        # Slower, but it takes deep nesting and lone surrogates, which the gate can then refuse by name.
        return json.loads(line, parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        problem = "is nested too deeply" if isinstance(error, RecursionError) else "is not valid JSON"
        return Unreadable.from_edges(f"the message {problem}", line)


class LineReader(asyncio.Protocol):
    """Calls `on_message` with each parsed line or an `Unreadable`, then `on_end` once."""

    def __init__(
        self, limit: int, parse: Callable[[bytes], Any], on_message: Callable[[Any], None], on_end: Callable[[], None]
    ) -> None:
        self._parse = parse
        self._limit = limit
        self._on_message = on_message
        self._on_end = on_end
        self._line = bytearray()
        self._overflowed = False

    def data_received(self, data: bytes) -> None:
        *complete, rest = data.split(b"\n")
        for part in complete:
            if self._line or len(part) > self._limit:
                self._collect(part)
                self._finish_line()
            elif part.strip():
                self._on_message(self._parse(part))
        if rest:
            self._collect(rest)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish_line()
        self._on_end()

    def _collect(self, part: bytes) -> None:
        self._line += part
        if self._overflowed or len(self._line) > self._limit:
            self._overflowed = True
            del self._line[EDGE_BYTES:-EDGE_BYTES]

    def _finish_line(self) -> None:
        line, overflowed = bytes(self._line), self._overflowed
        self._line, self._overflowed = bytearray(), False
        if overflowed:
            problem = f"the message is larger than the limit of {self._limit} bytes (limits.message_bytes)"
            self._on_message(Unreadable.from_edges(problem, line))
        elif line.strip():
            self._on_message(self._parse(line))
