"""Spotting secrets in arguments and URLs. A false alarm costs one variable, so doubt counts as a secret."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|key|auth|authorization|credentials?|cookie|pwd|dsn|(?<![a-z])pa(?:t|ss))"
)
SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
SECRET_FLAG = re.compile(rf"-(?!-?no-)[\w.-]*{_NAME}", re.IGNORECASE)
NAMED_VALUE_FLAGS = frozenset({"-e", "--env", "-H", "--header", "--headers"})
LABELLED = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"://([^/\s@]*:\S*|[^/\s]+)@",
        rf"""(?<![\w/?&.@{{-])[\w.-]*{_NAME}\\?["']?\s*[=:]\s*(?:"((?:\\.|[^"\\])+)"|(.+))""",
        rf"""(?<!\S)-[\w.-]*{_NAME}\s+("[^"]+"|'[^']+'|\S+)""",
        r"\bBearer\s+(\S+)",
        r"^--(?:env|headers?)=[\w-]+[=:]\s*(.+)",
    )
]
IN_QUERY = re.compile(r"[?&#]([\w.%\[\]-]+)=([^&#\s]+)")
IS_A_SETTING = re.compile(
    r"(?:features?|tools?|toolsets?|groups?|categories|services?|mode|transport|format|version|region|lang|read_?only)",
    re.IGNORECASE,
)
PLAIN_WORDS = re.compile(r"[a-z]{1,15}(?:[,_-][a-z]{1,15})*|\d{1,4}")
WORD = re.compile(r"[\w+.~%-]{12,}=*")
KNOWN_TOKEN = re.compile(
    r"^(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ|hf_|ntn_|sbp_|tvly-)"
    r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)
PATH_START = ("/", "~", "./", "../", "${workspaceFolder}", "${userHome}")


def secret_spans(text: str, previous: str = "") -> list[Span]:
    """The parts of an argument to keep out of the file, in order. `previous` is the argument before it."""
    if SECRET_FLAG.fullmatch(previous) and not text.startswith("--"):
        return [(0, len(text))]
    spans = [found.span(found.lastindex or 0) for pattern in LABELLED for found in pattern.finditer(text)]
    spans += [
        found.span(2)
        for found in IN_QUERY.finditer(text)
        if found[2] not in ("true", "false")
        and not (IS_A_SETTING.fullmatch(found[1]) and PLAIN_WORDS.fullmatch(found[2]))
    ]
    if previous in NAMED_VALUE_FLAGS and (named := re.match(r"[\w-]+[=:]\s*(.+)", text, re.DOTALL)):
        spans.append(named.span(1))
    if not text.startswith(PATH_START):
        spans += _tokens(text)
    return merged(spans)


def merged(spans: list[Span]) -> list[Span]:
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def _tokens(text: str) -> Iterator[Span]:
    for word in WORD.finditer(text):
        is_digest = text.endswith("sha256:", 0, word.start())
        if not is_digest and (KNOWN_TOKEN.search(word[0]) or any(map(_looks_random, re.split(r"[_.-]", word[0])))):
            yield word.span()


def _looks_random(part: str) -> bool:
    if len(part) < 12:
        return False
    humps = len(re.findall(r"[a-z][A-Z]", part))
    return len(part) >= 24 or humps >= 4 or bool(re.search(r"\d", part))
