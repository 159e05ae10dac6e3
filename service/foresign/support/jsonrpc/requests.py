"""Parsing a client's message, so that a tool call's arguments reach the gate as they were sent or not at all."""

import math
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from foresign.errors import RequestError
from foresign.model.arguments import Unfit, decode_at_once, too_large
from foresign.support.jsonrpc.lines import Unreadable, parse

ENVELOPE_BYTES = 64 * 1024
EXACT_DIGITS = 15
BATCHING_VERSION = "2025-03-26"
MAX_BATCH = 100


def _exactly(text: str) -> float | Unfit:
    number = float(text)
    if (len(text) <= EXACT_DIGITS and abs(number) > 1e-300) or not math.isfinite(number):
        return number
    with suppress(ArithmeticError):
        if Decimal(text) == Decimal(repr(number)):
            return number
    return Unfit(
        "the arguments hold a number that would be rounded on its way:"
        f" give it with at most {EXACT_DIGITS} significant digits, or as a string if the tool takes one"
    )


_decode = msgspec.json.Decoder(float_hook=_exactly).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@dataclass(frozen=True)
class Batch:
    messages: list[Any]


def parse_request(data: bytes, argument_bytes: int) -> Any:
    if not _is_too_dense(data, argument_bytes):
        return _parse_batch(data) if data.lstrip().startswith(b"[") else _parse(data)
    # Millions of tiny values would take seconds and gigabytes to build, only to be refused.
    with suppress(ValueError, KeyError, RecursionError):
        envelope = _members(data)
        params = {**_members(envelope["params"]), "arguments": {}}
        if not _is_too_dense(rest := msgspec.json.encode({**envelope, "params": params}), argument_bytes):
            if not isinstance(message := _parse(rest), Unreadable):
                message["params"]["arguments"] = Unfit.arguments(too_large(argument_bytes))
            return message
    problem = f"the message holds more values than fit in {argument_bytes} bytes (limits.argument_bytes)"
    return Unreadable.from_edges(problem, data)


def _parse_batch(data: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        texts = [bytes(item) for item in _items(data)]
        if 0 < len(texts) <= MAX_BATCH and all(text.startswith(b"{") for text in texts):
            return Batch([_parse(text) for text in texts])
    return parse(data)


def parse_body(data: bytes, argument_bytes: int, *, exactly: bool) -> Any:
    """For the decision API. With `exactly`, a number that would be rounded is unfit, as in a tool call."""
    if _is_too_dense(data, argument_bytes):
        raise RequestError(
            413, f"the body holds more values than fit in {argument_bytes} bytes (limits.argument_bytes)"
        )
    if isinstance(message := parse(data, _exactly if exactly else None), Unreadable):
        raise RequestError(400, "the body is not JSON, or is nested too deeply")
    return message


def _is_too_dense(data: bytes, argument_bytes: int) -> bool:
    """Whether its punctuation alone is past the limit."""
    limit = argument_bytes + ENVELOPE_BYTES
    return len(data) > limit and len(data) - len(data.translate(None, b',:[]{}"')) > limit


def _parse(data: bytes) -> Any:
    try:
        message = decode_at_once(_decode, data)
    except (ValueError, RecursionError):
        message = parse(data, _exactly)
    is_call = isinstance(message, dict) and message.get("method") == "tools/call"
    return message if is_call else parse(data)
