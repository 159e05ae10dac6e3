"""Credentials that only their place shows: in a table's column, or in the data of a Kubernetes Secret."""

import re

from foresign.facts.sensitive.detector import Detector, Span
from foresign.facts.sensitive.values import KEY_WORDS, PASSWORD_WORDS, holds, is_encoded, is_secret

MAX_LINE_BYTES = 2000
# In JSON text, line breaks and tabs are escaped.
LINE = re.compile(rb"""((?:[^\r\n\0\\]|\\++[^nr\r\n\0])*+)(\r?\n|(?:\\++r)?\\++n)?""")
LINE_STARTS = (b"\n", b"\\n", b'":"', b'": "', b'":\\"', b'": \\"')
DELIMITERS = {b",": rb",", b";": rb";", b"|": rb"\|", b"\t": rb"\t", b"\\t": rb"\\++t"}
CELLS = {
    delimiter: re.compile(rb""" *+(?:(\\*")((?:(?!\1).|\1\1)*+)\1|((?:(?!%b).)*+)) *+(%b)?""" % (pattern, pattern))
    for delimiter, pattern in DELIMITERS.items()
}
HEADING = re.compile(rb"(?:\xef\xbb\xbf)?[\w .()/#\x80-\xff-]{0,60}")
RULER = re.compile(rb"[ |+:=-]+")

BREAK, QUOTE = rb"(?:\r?\n|\\++n)", rb'\\*+"'
BASE64 = rb"[A-Za-z0-9+/]++={0,2}"
YAML_ENTRY = re.compile(
    rb"""%b( ++)[\w.-]++: *+(?:\|-?%b ++)?(?:\\*+["'])?(%b)?(?:\\*+["'])?""" % (BREAK, BREAK, BASE64)
)
JSON_ENTRY = re.compile(rb"(?:\s|\\++n|,)*+%b[\w.-]++%b: ?%b(%b)?%b" % (QUOTE, QUOTE, QUOTE, BASE64, QUOTE))
KIND = re.compile(rb"""kind(?:\\*+")?: ?(?:\\*+["'])?(\w+)|(?:\n|\\n)(---)""")
KIND_IS_NEXT = re.compile(rb"""(?:[\s},"\\]|(?<=\\)n|immutable[\\": ]++\w++)*+(?=kind)""")


def _confirm_table(text: bytes, start: int, _end: int) -> list[Span]:
    """The match is a heading that names a secret. The rows are the lines after it that have as many cells."""
    if not any(text.find(mark, start, start + MAX_LINE_BYTES) > 0 for mark in (b"\n", b"\\n")):
        return []
    header_start = _start_of_line(text, start + 1)
    if not (header := LINE.match(text, header_start, start + MAX_LINE_BYTES)) or not header[2]:
        return []
    delimiter = max(DELIMITERS, key=header[1].count)
    names = [text[first:last] for first, last in _cells(text, delimiter, *header.span(1))]
    is_code = delimiter in b",;" and (delimiter + b" " in header[1] or not names[-1])
    if is_code or sum(map(bool, names)) < 2 or not all(map(HEADING.fullmatch, names)):
        return []
    above = text[_start_of_line(text, max(header_start - 2, 0)) : header_start]
    is_above_indented = names[0] and re.match(rb"\t|\\+t", above)
    if above.count(delimiter) == len(names) - 1 and not is_above_indented:  # it is itself a row
        return []
    columns = {at: name.replace(b" ", b"_") for at, name in enumerate(names) if holds(name.replace(b" ", b"_"))}
    spans: list[Span] = []
    row: re.Match[bytes] | None = header
    while columns and row and row[2] and (row := LINE.match(text, row.end())):
        if RULER.fullmatch(row[1]):
            continue
        if len(cells := _cells(text, delimiter, *row.span(1))) != len(names):
            break
        spans += [
            cells[at]
            for at, name in columns.items()
            if is_secret(name, text[slice(*cells[at])], is_literal=delimiter != b"|")
        ]
    return spans


def _start_of_line(text: bytes, position: int) -> int:
    earliest = max(position - MAX_LINE_BYTES, 0)
    marks = {mark: text.rfind(mark, earliest, position) for mark in LINE_STARTS}
    return max((at + len(mark) for mark, at in marks.items() if at >= 0), default=earliest)


def _cells(text: bytes, delimiter: bytes, start: int, end: int) -> list[Span]:
    cells = []
    while cell := CELLS[delimiter].match(text, start, end):
        # A table in a JSON string may end with that string.
        cells.append(
            cell.span(2) if cell[1] else (cell.start(3), cell.start(3) + len(cell[3].split(b'"')[0].rstrip(b" \\")))
        )
        if not cell[4]:
            break
        start = cell.end()
    return cells


def _confirm_secret_data(text: bytes, start: int, end: int) -> list[Span]:
    is_json = text.endswith(b"{", 0, end)
    indent = end - len(b"data:") - _start_of_line(text, end)
    entries: list[re.Match[bytes]] = []
    while entry := (JSON_ENTRY if is_json else YAML_ENTRY).match(text, end):
        if not is_json and (len(entry[1]) <= indent or (entries and entry[1] != entries[0][1])):
            break
        entries.append(entry)
        end = entry.end()
    if not entries:
        return []
    # `kubectl` prints the kind after the data, and people write it before.
    if between := KIND_IS_NEXT.match(text, end):
        kinds = KIND.findall(text, between.end(), between.end() + 40)[:1]
    else:
        kinds = KIND.findall(text[max(start - MAX_LINE_BYTES, 0) : start].rpartition(b"\0")[2])[-1:]
    if not kinds or kinds[0][0] != b"Secret":
        return []
    values = [entry.span(1 if is_json else 2) for entry in entries]
    return [(first, last) for first, last in values if is_encoded(text[first:last])]


COLUMN = rf"""(?i:{PASSWORD_WORDS}|{KEY_WORDS}|api key)\w{{0,20}}\\*"?"""
DETECTORS = [
    Detector(
        rf"""{COLUMN}(?:[,;]\\*"?\w|\t|\\t| *\| )|(?:[,;\t]|\\t|\| +)\\*"?[\w ]{{0,20}}{COLUMN} *(?:\r?\n|\\+[nr])""",
        _confirm_table,
    ),
    Detector(r"""(?:^|\s|\\n)data:|"data\\*": ?\{""", _confirm_secret_data),
]
