"""Passing on what an upstream prints, less secrets and its complaints about being asked which protocol it speaks."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from foresign.support.variables import without_secrets

MAY_BE_COMPLAINT = re.compile(rb"Failed to validate request|server/discover|Exception Group Traceback")
ITS_LINES = re.compile(rb"\s|\w+Request\.|.*Failed to validate request|.*server/discover")
MAX_HELD_BYTES = 1024 * 1024


class Stderr:
    """Older Python servers answer `server/discover` with a hundred lines of validation errors."""

    def __init__(self) -> None:
        reading, writing = os.pipe()
        self.sink = open(writing, "wb", buffering=0)  # noqa: SIM115
        self._is_negotiating = True
        self._held = b""
        self._lock = threading.Lock()
        threading.Thread(target=self._relay, args=[reading], daemon=True).start()

    def negotiated(self) -> None:
        threading.Timer(0.2, self._release).start()  # its last lines may still be in the pipe

    def _relay(self, reading: int) -> None:
        with open(reading, "rb", buffering=0) as source:
            for chunk in _whole_lines(source):
                with self._lock:
                    if self._is_negotiating and not self._held and (found := MAY_BE_COMPLAINT.search(chunk)):
                        start = chunk.rfind(b"\n", 0, found.start()) + 1
                        chunk, self._held = chunk[:start], chunk[start:]
                    elif self._held:
                        chunk, self._held = b"", self._held + chunk
                    _print(chunk)
                if len(self._held) > MAX_HELD_BYTES:
                    self._release()
        self._release()

    def _release(self) -> None:
        with self._lock:
            is_about_us = b"discover" in self._held or b"ClientRequest" in self._held
            lines = self._held.splitlines(keepends=True)
            _print(b"".join(line for line in lines if not (is_about_us and ITS_LINES.match(line))))
            self._is_negotiating, self._held = False, b""


def _whole_lines(source: BinaryIO) -> Iterator[bytes]:
    """A read can end in the middle of a secret, and neither half would be known for one."""
    unended = b""
    while chunk := source.read(65536):
        lines, newline, unended = (unended + chunk).rpartition(b"\n")
        yield lines + newline
        if len(unended) > MAX_HELD_BYTES:
            yield unended
            unended = b""
    yield unended


def _print(data: bytes) -> None:
    data = without_secrets(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    with suppress(OSError):
        while data:
            data = data[os.write(2, data) :]
