"""What a detector is. Each runs on RE2, whose time is linear in the text, and which lets other threads run."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import re2

Span = tuple[int, int]

# In JSON text, URLs and terminal output, a separator may itself end in a letter or a digit.
ESCAPED_SEPARATOR = re.compile(rb"(?:\\[nrt]|%[0-9A-Fa-f]{2}|\\u00[0-9A-Fa-f]{2}|(?:\x1b|\\u001b)\[[\d;]*m)\Z")


def _as_it_is(_text: bytes, start: int, end: int) -> Span | None:
    return start, end


@dataclass(frozen=True)
class Detector:
    pattern: str
    confirm: Callable[[bytes, int, int], Span | None] = _as_it_is
    """Given a match, return what to mask, if anything."""
    is_token: bool = False
    """Whether its finds have a fixed form, with nothing in it that a shell acts on."""
    may_overlap: bool = False
    """Whether a find can start inside a match that came to nothing."""
    is_own: bool = False
    """Whether the organisation wrote it. The built-in ones read bytes, which is quicker."""

    @cached_property
    def compiled(self) -> Any:
        options = re2.Options()
        options.log_errors, options.never_capture, options.max_mem = False, True, 64 * 1024 * 1024
        if not self.is_own:
            options.encoding = re2.Options.Encoding.LATIN1
        return re2.compile(self.pattern.encode(), options)

    def spans(self, text: bytes) -> Iterator[Span | None]:
        """With None for each match that came to nothing, so that the caller can watch the time."""
        position = 0
        while position <= len(text) and (match := self.compiled.search(text, position)):
            start, end = match.span()
            yield (span := self.confirm(text, start, end) if end > start else None)
            position = start + 1 if self.may_overlap and not span else max(end, span[1] if span else 0, position + 1)


def reads_as_words(value: bytes) -> bool:
    """Names and phrases have long runs of one kind of character, and few numbers. Random text has short runs."""
    runs = re.findall(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", value)
    numbers, letters = sum(it.isdigit() for it in runs), re.sub(rb"[^A-Za-z]", b"", value)
    is_long_enough = sum(map(len, runs)) >= 3.2 * len(runs) and 4 * len(
        re.findall(rb"(?i)[aeiouy]", letters)
    ) >= 0.8 * len(letters)
    return numbers <= 2 and is_long_enough and not re.search(rb"[#^!@%&*+=]\w", value)


def starts_word(text: bytes, start: int) -> bool:
    return not text[start - 1 : start].isalnum() or bool(ESCAPED_SEPARATOR.search(text[max(start - 16, 0) : start]))


def ends_word(text: bytes, end: int) -> bool:
    return not text[end : end + 1].isalnum()
