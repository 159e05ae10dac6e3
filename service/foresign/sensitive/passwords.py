"""Credentials that can be told only by where they stand: in a link, or after a name such as `password`.

Source code is full of such names, so the value has to look like a secret, and not like code or a placeholder.
"""

import re

from foresign.sensitive.detector import Detector, Span

# A person chose these, so they may be short and plain.
CHOSEN_NAME = r"pass(?:word|wd|phrase)|pwd|[_.-]pass"
KEY_NAME = r"secret(?:[_-]?key[_-]?base)?|token|credential"
KEY_NAME += r"|(?:api|access|account|secret|private|signing|encryption|master|auth|license)[_-]?key"
NAME = re.compile(rf"(?:({CHOSEN_NAME})|{KEY_NAME})\Z".encode(), re.IGNORECASE)
# These hold a place in a list, or a count.
NOT_SECRET_NAME = re.compile(
    rb"(?:page|next|prev|continuation|cursor|sync|progress|idempotency|cancel\w*|old)[_-]?(?:token|pwd)\Z", re.I
)
SEPARATOR = r"""\\*["']?\]?(?:=|%3D|: ?| +(?::=|=>|=|:) +|:[ \t]+|>| )"""
VALUE = re.compile(rb"""(\\*["'])((?:(?!\1)[^\n\0]){4,512}+)\1|(?:[^\s\0"'\\&;,<>`]|\\[^nrt"']){6,4096}+""")
PLACEHOLDER = re.compile(
    rb"\$[({]|`|\{[{\w]*\}|\{\{|%[(s]|^[$%<\[{(/~-]|^\.|\.\.\.|\*\*\*|xxxx|://|\[redacted:|\(hidden"
    rb"|change.?(?:me|this)|your|placeholder|dummy|^(?:example|sample|fake|none|null|undefined|true|false)",
    re.IGNORECASE,
)
NAMES_ITSELF = re.compile(rb"pass(?:word|wd|phrase)|secret|token|key|credential", re.IGNORECASE)
PLAIN_WORDS = re.compile(rb"(?:[A-Z]?[a-z]+(?:\d{1,3}|(?![a-z]))|[A-Z]+\d{0,3}|[_.:/ -])++")
CODE = re.compile(rb"[(\[{]|^[A-Za-z_]\w*(?:\??\.[A-Za-z_]\w*)+[)}\]!]*$|^[A-Za-z_]\w*[)}\]:]+$|^[*&!]\w+$")
COMMON_WORD = re.compile(
    rb"required|optional|disabled|enabled|redacted|encrypted|incorrect|anonymous|username|postgres$", re.I
)


def is_secret(name: bytes, value: bytes, *, is_literal: bool) -> bool:
    """`is_literal` says that the value cannot be a variable's name."""
    if not (named := NAME.search(name[-40:])) or NOT_SECRET_NAME.search(name[-40:]) or PLACEHOLDER.search(value):
        return False
    if not is_literal and (CODE.search(value) or (NAMES_ITSELF.search(value) and re.fullmatch(rb"\w*[A-Za-z]", value))):
        return False
    has_digit, has_letter = re.search(rb"\d", value), re.search(rb"[A-Za-z]", value)
    if not named[1]:
        is_random = has_digit and has_letter and (is_literal or not PLAIN_WORDS.fullmatch(value))
        is_random = is_random or (
            len(value) >= 24 and len(set(value)) >= 18 and not re.search(rb"[a-z]{6}|[A-Z]{8}", value)
        )
        return len(value) >= 12 and bool(is_random) and b" " not in value and not _is_phrase(value)
    if len(value) < 6 or (b" " in value and not has_digit) or value.count(b" ") > 5:
        return False
    if has_digit:
        return is_literal or (
            bool(has_letter) and not re.fullmatch(rb"(?:u?int|float|bytes?|Uint|pass(?:word|wd))\d+\w*", value)
        )
    if NAMES_ITSELF.fullmatch(value) or COMMON_WORD.fullmatch(value) or not value.isascii():
        return False
    if not PLAIN_WORDS.fullmatch(value):
        return bool(has_letter)
    return (is_literal or len(value) >= 16) and len(value) >= 8 and value.isalpha() and value.islower()


def _is_phrase(value: bytes) -> bool:
    """Such as `oauth2_access_token`."""
    return bool(PLAIN_WORDS.fullmatch(value) and NAMES_ITSELF.search(value) and not re.search(rb"\d$", value))


def _confirm_assigned(text: bytes, start: int, end: int) -> Span | None:
    if not (found := VALUE.match(text, end)):
        return None
    before = re.search(rb"[\w.-]*\Z", text[max(start - 30, 0) : start])
    name, separator = re.split(rb"(?![\w.-])", (before[0] if before else b"") + text[start:end], maxsplit=1)
    span, after = found.span(2 if found[1] else 0), text[found.end() : found.end() + 2]
    if separator == b" " and not (name.startswith(b"--") or (name == b"PASSWORD" and found[1])):
        return None
    if separator == b">" and after != b"</":
        return None
    is_setting = (
        separator in (b"=", b"%3D") and (text[start:end].isupper() or after[:1] in (b"&", b";"))
    ) or separator == b">"
    value = text[slice(*span)]
    is_literal = bool(found[1]) or (is_setting and not CODE.search(value))
    return span if is_secret(name, value, is_literal=is_literal) else None


def _confirm_in_link(text: bytes, start: int, end: int) -> Span | None:
    at = start + len(text[start:end].partition(b"//" if text[start + 1] == ord("/") else b"\\/\\/")[1]) + 1
    user, _, password = text[at : end - 1].partition(b":")
    is_placeholder = PLACEHOLDER.search(password) or re.fullmatch(
        rb"(?i)[a-z_-]*pass(?:word|wd|phrase)?|pwd?|secret|token", password
    )
    is_stock_example = (user, password) in ((b"scott", b"tiger"), (b"foo", b"bar"))
    return None if is_placeholder or is_stock_example else (at + len(user) + 1, end - 1)


def _confirm_authorization(text: bytes, start: int, end: int) -> Span | None:
    value = re.split(rb" |%20", text[start:end])[-1]
    is_random = re.search(rb"[\d=]", value) or not re.search(rb"[a-z]{5}|[A-Z]{5}", value)
    return (end - len(value), end) if is_random and not PLACEHOLDER.search(value) and not _is_phrase(value) else None


DETECTORS = [
    Detector(rf"(?i)(?:{CHOSEN_NAME}|{KEY_NAME})(?:{SEPARATOR})", _confirm_assigned),
    Detector(r""":(?://|\\/\\/)[^\x00-\x20:/?#@"'<>\\]{0,128}:[^\x00-\x20/?#"'<>\\]{1,256}@""", _confirm_in_link),
    Detector(
        r"[Bb]earer(?: |%20)[\w.~+/=-]{20,}"
        r"""|(?i:authorization)\\*["']?: *\\*["']?(?:Basic|[Tt]oken) [\w+/=-]{12,}""",
        _confirm_authorization,
        is_token=True,
    ),
]
