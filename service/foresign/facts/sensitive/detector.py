"""What a detector is. Each runs on RE2, whose time is linear in the text, and which lets other threads run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import re2

Span = tuple[int, int]
HEAD_BYTES = 6

# In JSON text, URLs and terminal output, a separator may itself end in a letter or a digit.
ESCAPED_SEPARATOR = re.compile(rb"(?:\\[nrt]|%[0-9A-Fa-f]{2}|\\u00[0-9A-Fa-f]{2}|(?:\x1b|\\u001b)\[[\d;]*m)\Z")


def _as_it_is(_text: bytes, start: int, end: int) -> list[Span]:
    return [(start, end)]


@dataclass(frozen=True, eq=False)
class Detector:
    pattern: str
    confirm: Callable[[bytes, int, int], list[Span]] = _as_it_is
    """Given a match, return what to mask, if anything."""
    is_token: bool = False
    """Whether its finds have a fixed form, with nothing in it that a shell acts on."""
    may_overlap: bool = False
    """Whether a find can start inside a match that came to nothing."""
    is_own: bool = False
    """Whether the organisation wrote it. The built-in ones read bytes, which is quicker."""

    @cached_property
    def compiled(self) -> Any:
        return re2.compile(self.pattern.encode(), _options(reads_bytes=not self.is_own))

    def spans(self, text: bytes) -> Iterator[list[Span]]:
        """For each match, even one that came to nothing, so that the caller can watch the time."""
        position = 0
        while position <= len(text) and (match := self.compiled.search(text, position)):
            start, end = match.span()
            yield (spans := self.confirm(text, start, end) if end > start else [])
            if spans:
                position = max(spans[-1][1], start + 1 if self.may_overlap else end)
            else:
                position = start + 1 if self.may_overlap else max(end, position + 1)


class Sieve:
    """Tells in one pass which of some built-in detectors have a match. In most texts none has."""

    def __init__(self, detectors: Iterable[Detector]) -> None:
        self._detectors = list(detectors)
        self._set = re2.Set.SearchSet(_options(reads_bytes=True))
        for detector in self._detectors:
            self._set.Add(detector.pattern.encode())
        # RE2 reports a search that failed as one with no match. This always matches, which tells the two apart.
        self._set.Add(b"")
        self._set.Compile()

    def matching(self, text: bytes) -> list[Detector]:
        if not (matched := self._set.Match(text)):
            return self._detectors
        return [self._detectors[position] for position in sorted(matched)[:-1]]


def _options(*, reads_bytes: bool) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 64 * 1024 * 1024
    if reads_bytes:
        options.encoding = re2.Options.Encoding.LATIN1
    return options


def literal_detector(values: Iterable[bytes]) -> Detector:
    """Finds these very values. RE2 is given only their heads, as thousands of whole values would outgrow it."""
    known = set(values)
    head_bytes = min(HEAD_BYTES, *map(len, known))
    lengths: dict[bytes, set[int]] = defaultdict(set)
    for value in known:
        lengths[value[:head_bytes]].add(len(value))

    def confirm(text: bytes, start: int, end: int) -> list[Span]:
        found = [length for length in lengths[text[start:end]] if text[start : start + length] in known]
        return [(start, min(start + max(found), len(text)))] if found else []

    # In order, so that RE2 joins the heads that start alike.
    pattern = "|".join("\\x" + head.hex(" ").replace(" ", "\\x") for head in sorted(lengths))
    return Detector(pattern, confirm, may_overlap=True)


def reads_as_path(value: bytes) -> bool:
    """Random base64 has slashes too, but with both cases all through it."""
    if re.search(rb"(?:^|/)\.\./|^[.~]/|^/+(?:s?bin|usr|etc|home|var|tmp|opt|srv|root|dev|mnt|data|Users)/", value):
        return True
    return bool(re.fullmatch(rb"[\w.~*/-]*/[\w.~*/-]*", value)) and (value.islower() or reads_as_words(value))


def reads_as_words(value: bytes) -> bool:
    """Names and phrases have long runs of one kind of character, and few numbers. Random text has short runs."""
    runs = re.findall(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", value)
    numbers, letters = sum(run.isdigit() for run in runs), re.sub(rb"[^A-Za-z]", b"", value)
    is_long_enough = sum(map(len, runs)) >= 3.2 * len(runs) and 4 * len(
        re.findall(rb"(?i)[aeiouy]", letters)
    ) >= 0.8 * len(letters)
    return numbers <= 2 and is_long_enough and not re.search(rb"[#^!@%&*+=]\w", value)


def starts_word(text: bytes, start: int) -> bool:
    return not text[start - 1 : start].isalnum() or bool(ESCAPED_SEPARATOR.search(text[max(start - 16, 0) : start]))


def ends_word(text: bytes, end: int) -> bool:
    return not text[end : end + 1].isalnum()
