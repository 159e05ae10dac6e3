"""Credentials that can be told only by where they stand: after a name such as `password`, in a link, in a header or in
a command."""

import base64
import re
from contextlib import suppress

from foresign.facts.sensitive import tables
from foresign.facts.sensitive.detector import Detector, Span, reads_as_words
from foresign.facts.sensitive.values import (
    CODE,
    KEY_WORDS,
    MAYBE_KEY_WORDS,
    NAMES_ITSELF,
    PASSWORD_WORDS,
    PLACEHOLDER,
    SUFFIX,
    Holds,
    holds,
    is_encoded,
    is_random,
    is_secret,
)

SECRET_DATA = "data of a Kubernetes Secret"  # noqa: S105
JUDGED_BYTES = 1024
QUOTE, BLANK, BREAK = r"""\\*["']""", r"(?:[ \t]|\\+t)", r"(?:\s|\\+[nr])"
SEPARATORS = [
    rf"(?:{QUOTE})?,?{BREAK}+(?:{QUOTE})?value(?:{QUOTE})?(?:: ?|=)",  # a name in one field, and its value in the next
    rf"{QUOTE} \{{(?:{BREAK}+\w+ *= *\w+)*{BREAK}+default *= *",  # Terraform
    rf": [|>]-?{BREAK}+|(?:{QUOTE})?: *(?:\r?\n|(?:\\+r)?\\+n) +| = \({BREAK}*|: \w+ = |:-|{QUOTE}, ?",
    rf"(?:{QUOTE}|\x1b\[0m)?\]?(?:{BLANK}*(?::=|=>|=|:){BLANK}*|%3D|>| )(?:\[)?",
]
NAME_BEFORE, NAME_AFTER = re.compile(rb"[\w.-]{0,40}"), re.compile(rb"""["']?[\w.-]*""")
STARTS_LINE = re.compile(rb"(?:^|\n|\\n?|\t)[ -]*(?:export )?\Z")
IN_QUOTES = re.compile(
    rb"""[bru]?(?:(["'`])((?:\\[^\n\0]|\1\1(?=\w)|(?!\1)[^\n\0\\]){0,4096}+)\1"""
    rb"""|(\\+["'])((?:(?!\3)(?:\\++[^\n\0]|[^\n\0\\])){0,4096}+)\3)"""
)
UNCLOSED_QUOTE = re.compile(rb"""\\*["']""")
IN_WORD = rb"""(?:[^\s\0"'\\&;,<>`]|\\[^nrt"'\s\0])"""
WORD = re.compile(IN_WORD + rb"++")
# Punctuation is part of a password, unless another setting, a tag or a plain word comes after it.
PUNCTUATED_WORD = re.compile(rb"%b++(?:[&;,<>]++(?![\w.-]*+[=:/(]|[a-z]{2,}+\b|\w++ \w++=)%b++)*+" % (IN_WORD, IN_WORD))
WHOLE_LINE = re.compile(rb"""[^\s\0"'\\`]{6,512}+(?<![,;({\[)])(?=[ \t]*(?:[\r\n\0]|\\+[nr]|\Z))""")
NEXT_SETTING = re.compile(rb"[,;&][A-Za-z][a-z_]{2,}=[^=]")
SQL_BEFORE_PASSWORD = re.compile(rb"(?i)(?:with|encrypted|login|(?:role|user) \S+) \Z")
FLAG = re.compile(rb"--?[a-z]")
COOKIE = re.compile(rb"""([\w.-]++)=([^\s\0;"'\\]++)""")
SESSION_COOKIE = re.compile(rb"(?i)sess|sid|auth|token|jwt|login|remember|identity|aspnetcore|^__(?:host|secure)-")


def is_secret_member(name: str, value: str) -> bool:
    """Whether a member of a JSON object is a secret as a whole."""
    if name == SECRET_DATA:
        return is_encoded(value.encode(errors="replace"))
    judged = value[:JUDGED_BYTES].encode(errors="replace")
    if name.lower() in ("cookie", "set-cookie"):
        return bool(_confirm_cookies(judged, 0, len(judged)))
    if name.lower() in ("auth", "authorization"):
        return _is_user_and_password(judged) or is_random(judged.removeprefix(b"Basic ").removeprefix(b"Token "))
    return is_secret(name.encode(errors="replace"), judged, is_literal=True)


def _value_at(text: bytes, start: int, *, may_be_punctuated: bool) -> tuple[Span, bool]:
    """Where the value is, and whether it is in quotes."""
    if quoted := IN_QUOTES.match(text, start):
        return quoted.span(2 if quoted[1] else 4), True
    if opening := UNCLOSED_QUOTE.match(text, start):  # as in a line that was cut short
        start = opening.end()
    word = (PUNCTUATED_WORD if may_be_punctuated else WORD).match(text, start)
    return (start, word.end() if word else start), False


def _confirm_assigned(text: bytes, start: int, end: int) -> list[Span]:
    line = text[max(start - 80, 0) : start]
    before, after = NAME_BEFORE.match(line[::-1]), NAME_AFTER.match(text, start, end)
    if not (before and after and (kind := holds(name := before[0][::-1] + after[0]))):
        return []
    line, separator = line[: len(line) - before.end()], text[after.end() : end]
    if line.endswith(b"[redacted:"):
        return []
    # A setting on a line of its own may hold any punctuation.
    whole = separator.strip() in (b"=", b":") and STARTS_LINE.search(line) and WHOLE_LINE.match(text, end)
    if whole and not NEXT_SETTING.search(whole[0]) and is_secret(name, whole[0], is_literal=False):
        return [whole.span()]
    span, is_quoted = _value_at(text, end, may_be_punctuated=kind in (Holds.PASSWORD, Holds.MAYBE_PASSWORD))
    if separator == b":-" and text[span[1] - 1] == ord("}"):
        span = span[0], span[1] - 1
    value, following = text[span[0] : min(span[1], span[0] + JUDGED_BYTES)], text[span[1] : span[1] + 2]
    if separator == b" ":
        is_sql = after[0] == b"PASSWORD" or (name.lower() == b"password" and SQL_BEFORE_PASSWORD.search(line))
        is_in_netrc = name == b"password" and re.search(rb"\blogin \S+\s+\Z", line)
        is_after_flag = name.startswith(b"--") and not FLAG.match(text, end)
        is_assigned = bool(is_after_flag or line.endswith(b"ENV ") or (is_sql and is_quoted) or is_in_netrc)
    elif separator == b">":
        is_assigned = following == b"</"
    elif b"," in separator and b"value" not in separator:  # as in getenv("DB_PASSWORD", "..."), not any list of names
        is_assigned = is_quoted and (after[0].isupper() or name.startswith(b"--")) and not reads_as_words(value)
    elif re.fullmatch(rb"""["'\\]*: *(?:\s|\\+[nr])*(?:\n|\\n) +""", separator):  # alone on the next line, as in YAML
        is_assigned = not value.endswith(b":") and (is_quoted or not re.match(rb"[ ,;]\S", following))
    else:
        is_assigned = is_quoted or not separator.rstrip(b" ").endswith((b",", b"["))
    is_setting = separator in (b">", b":-") or (
        separator in (b"=", b"%3D") and (after[0].isupper() or following[:1] in (b"&", b";"))
    )
    is_literal = is_quoted or (is_setting and not CODE.search(value))
    return [span] if is_assigned and is_secret(name, value, is_literal=is_literal) else []


def _confirm_in_link(text: bytes, start: int, end: int) -> list[Span]:
    user_info = re.split(rb"://|:\\/\\/", text[start : end - 1], maxsplit=1)[1]
    user, _, password = user_info.partition(b":")
    if password in (b"", b"x-oauth-basic", b"x", b"X", b"api_token"):  # then a token stands for the user
        user_start = end - 1 - len(user_info)
        return [(user_start, user_start + len(user))] if is_random(user) else []
    is_placeholder = re.fullmatch(rb"(?i)[a-z_-]*pass(?:word|wd|phrase)?|pwd?|secret|token|\$\w+", password)
    is_port = re.match(rb"\d{1,5}(?:[/?#]|,[\w.-]+[:/])|/[a-z_]*[/?]", password)  # and so the user is a host
    is_stock_example = (user, password) in ((b"scott", b"tiger"), (b"foo", b"bar"))
    if is_placeholder or is_port or is_stock_example or PLACEHOLDER.search(password) or user == b"[redacted":
        return []
    # Once a host and its path have begun, a later `@` is part of that path.
    if host := re.search(rb"@[\w.:,-]+[/?#]", password):
        return [(end - 1 - len(password), end - 1 - len(password) + host.start())] if host.start() else []
    return [(end - 1 - len(password), end - 1)]


def _confirm_in_query(text: bytes, start: int, end: int) -> list[Span]:
    value = text[start:end].split(b"=", 1)[1]
    return [(end - len(value), end)] if is_random(value) else []


def _confirm_cookies(text: bytes, start: int, end: int) -> list[Span]:
    cookies = COOKIE.finditer(text, start, end)
    return [cookie.span(2) for cookie in cookies if SESSION_COOKIE.search(cookie[1]) and is_random(cookie[2])]


def _confirm_authorization(text: bytes, start: int, end: int) -> list[Span]:
    value = re.split(rb" |%20", text[start:end])[-1]
    looks_made = not reads_as_words(value) or (re.search(rb"[\d=]", value) and not NAMES_ITSELF.search(value))
    return [(end - len(value), end)] if looks_made and not PLACEHOLDER.search(value) else []


def _confirm_basic(text: bytes, start: int, end: int) -> list[Span]:
    value = re.split(rb"""[ "']|auth=""", text[start:end])[-1]
    return [(end - len(value), end)] if _is_user_and_password(value) else []


def _is_user_and_password(encoded: bytes) -> bool:
    with suppress(ValueError):
        return bool(re.fullmatch(rb"[!-9;-~]*:[ -~]+\n?", base64.b64decode(encoded, validate=True)))
    return False


def _confirm_next_value(text: bytes, _start: int, end: int) -> list[Span]:
    (first, last), _ = _value_at(text, end, may_be_punctuated=True)
    value = text[first : min(last, first + JUDGED_BYTES)]
    return [(first, last)] if not FLAG.match(text, end) and is_secret(b"password", value, is_literal=True) else []


def _confirm_after_quote(text: bytes, start: int, end: int) -> list[Span]:
    return _confirm_next_value(text, start, start + len(text[start : end - 1].rstrip(b"\\")))


def _confirm_after_user(text: bytes, start: int, end: int) -> list[Span]:
    """The quotes of `-u 'user:password'` open before the user."""
    user_start = text.rindex(b" ", start, end) + 1
    if quoted := IN_QUOTES.match(text, user_start):
        last = quoted.end(2 if quoted[1] else 4)
        return [(end, last)] if is_secret(b"password", text[end:last], is_literal=True) else []
    return _confirm_next_value(text, start, end)


def _confirm_before_host(text: bytes, start: int, end: int) -> list[Span]:
    found = re.search(rb"(?:jdbc:oracle:\w+:\w+/|\w:)([^@:]+)@", text[start:end])
    if not (found and is_secret(b"password", found[1], is_literal=True)):
        return []
    return [(start + found.start(1), start + found.end(1))]


USER = r"""[^\x00-\x20:/?#@"'<>\\]"""
DATABASES = r"postgres(?:ql)?|mysql|mariadb|mongodb(?:\+srv)?|rediss?|amqps?"
# The arguments of one command, up to the blank before a flag.
ARGUMENTS = r"""(?: (?:[^\n\x00;&|"'\\]|\\[^nr\x00]|"[^"\n\x00]*"|'[^'\n\x00]*')*?)?? """
BEFORE_A_PASSWORD = [
    rf"(?:mysql|mariadb)[a-z-]*{ARGUMENTS}-p",
    rf"(?:(?:docker|podman|az|registry) login|mongo(?:sh|dump|restore)){ARGUMENTS}-p ",
    rf"redis-cli{ARGUMENTS}-a |sshpass -p ?",
]
DETECTORS = [
    Detector(
        rf"(?i)(?:{PASSWORD_WORDS}|{KEY_WORDS}|{MAYBE_KEY_WORDS}){SUFFIX}(?:{'|'.join(SEPARATORS)})", _confirm_assigned
    ),
    Detector(
        rf"""(?:{DATABASES})://{USER}{{0,128}}:[^\x00-\x20"'<>\\]{{1,256}}@"""
        rf"""|:(?://|\\/\\/)(?:{USER}*:[^\x00-\x20/?#"'<>\\]*|{USER}{{16,}})@""",
        _confirm_in_link,
    ),
    Detector(r"(?i)(?:[?&]|&amp;|\\u0026)(?:key|sig|(?:x-amz-|x-goog-)?signature)=[\w%+/=.~-]{16,}", _confirm_in_query),
    Detector(
        rf"""(?:(?i:cookie)(?:{QUOTE})?(?::| =)|--cookie| -b) *(?:{QUOTE})?[\w.-]+=[^\n\x00"'\\]+""", _confirm_cookies
    ),
    Detector(
        r"[Bb]earer(?: |%20)[\w.~+/=-]{20,}"
        rf"|(?i:authorization)(?:{QUOTE})?: *(?:{QUOTE})?(?:Basic|(?i:token|bearer|apikey|bot)) [\w.~+/=-]{{12,}}",
        _confirm_authorization,
    ),
    Detector(rf"(?:Basic |_auth ?= ?(?:{QUOTE})?|auth{QUOTE}: ?{QUOTE})[A-Za-z0-9+/]{{6,}}=*", _confirm_basic),
    Detector("|".join(BEFORE_A_PASSWORD), _confirm_next_value),
    Detector(rf"curl{ARGUMENTS}(?:-u|--user) (?:{QUOTE})?[\w.@-]+:", _confirm_after_user),
    Detector(
        rf"(?:auth ?= ?|(?:Basic|Digest)Auth|\.login)\({QUOTE}[\w.@-]+{QUOTE}, ?{QUOTE}"
        rf"|(?i:identified (?:with \w+ )?by) {QUOTE}",
        _confirm_after_quote,
    ),
    Detector(
        r"""(?:jdbc:oracle:\w+:\w+/|\w:)[^\s\x00"'\\@:]{6,100}(?:@tcp\(|@(?://)?[\w.-]+:1521)""", _confirm_before_host
    ),
    *tables.DETECTORS,
]
