"""The native export: JSON Lines with a header, every record in order, and a checkpoint."""

import json
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from typing import Any

from foresign_audit.errors import VerificationError
from foresign_audit.record import compact_json

FORMAT = "foresign-audit/1"


def header_line(origin: str) -> str:
    return compact_json({"type": "header", "format": FORMAT, "origin": origin}) + "\n"


def record_line(index: int, body: str, leaf: bytes, details_json: str | None) -> str:
    return (
        f'{{"type":"record","index":{index},"body":{compact_json(body)},'
        f'"hash":"{leaf.hex()}","details":{details_json or "{}"}}}\n'
    )


def checkpoint_line(note: str) -> str:
    return compact_json({"type": "checkpoint", "note": note}) + "\n"


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which of two equal keys wins, so a reader could be shown what was not verified.
    entry = dict(pairs)
    if len(entry) != len(pairs):
        raise ValueError("a key is repeated")
    return entry


parse_strictly = json.JSONDecoder(object_pairs_hook=_without_repeated_keys).decode


def read_lines(lines: Iterable[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and object. Empty lines, CRLF and a byte-order mark do not matter."""
    for number, line in enumerate(lines, 1):
        if number == 1:
            if line.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\x00" in line[:2]:
                raise VerificationError("the file was re-encoded as UTF-16; convert it back to UTF-8")
            line = line.removeprefix(BOM_UTF8)
        if not line.strip():
            continue
        try:
            entry = parse_strictly(line.decode())
            if not isinstance(entry, dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError):
            raise VerificationError(_why_unreadable(number, line)) from None
        yield number, entry


def _why_unreadable(number: int, line: bytes) -> str:
    if number == 1:
        return "this is not a Foresign export in the jsonl format: line 1 is not a JSON object"
    if not line.endswith(b"\n"):
        return f"the file is cut off in the middle of line {number}"
    return f"line {number} is not a JSON object in UTF-8 with distinct keys"
