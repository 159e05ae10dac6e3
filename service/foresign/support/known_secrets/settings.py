"""Which part of a setting is secret, and whether that part can be told from other text."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from foresign.support.known_secrets.matching import Secret

SECRET_NAME = re.compile(
    r"(?P<word>pass(?:word|wd|phrase)?|pwd?|secret|token|key(?:[_-]?(?:base|data))?|credentials?|auth(?:orization)?"
    r"|cookie|salt|pepper|(?<![a-z])(?:pin|pat|sig)|signature|mnemonic)"
    r"(?:[_-](?:prod(?:uction)?|live|stag(?:e|ing)|dev|test|local|old|new)|[_-]?\d+)*\Z",
    re.IGNORECASE,
)
# Such a value looks random, but results are full of it, and an agent needs it.
IDENTIFIER_NAME = re.compile(
    r"(?i:(?<![a-z])(?:ids?|version|sha|commit|digest|image|model|bucket|host|arn))\Z|[a-z]Ids?\Z"
)
NO_VALUE = re.compile(r"true|false|yes|no|on|off|none|null|\d{1,3}|\$\w+|\$\{.*\}|\$\(.*\)|", re.IGNORECASE)
ORDINARY = re.compile(
    r"[\d.:]{1,15}[a-z]{0,2}|localhost(?::\d+)?|prod(?:uction)?|dev(?:elopment)?|staging|test|local"
    r"|debug|info|warn(?:ing)?|error|enabled|disabled",
    re.IGNORECASE,
)
PATH = re.compile(r"(?:~|\.\.?|[A-Za-z]:)?(?:[/\\][\w.@ -]*)+|[\w.-]+(?:/[\w.-]+)*\.(?:pem|key|json|crt|p12)")
LINK = re.compile(r"[a-z][\w+.:-]*://(?:(?P<user>[^/?#@:]*)(?::(?P<password>\S*))?@)?(?P<rest>\S*)", re.IGNORECASE)
SCHEME = re.compile(r"^(?:(?:Bearer|Basic|Token) +|whsec_)", re.IGNORECASE)
INNER_SETTING = re.compile(r"(?:^|(?<=[?&; ]))([\w.-]+)=([^&;#\s]+)")
LONG_WORD = re.compile(r"[A-Za-z0-9+/_-]{16,}=*")


def secrets_in(name: str, value: str) -> Iterator[Secret]:
    """By its name or its look. Of a link or a connection string, only the parts that open it."""
    if NO_VALUE.fullmatch(value := value.strip()):
        return
    if "\n" in value:
        yield from (secret for line in value.splitlines() for secret in secrets_in(name, line))
    elif link := LINK.fullmatch(value):
        yield from _in_link(link)
    elif named := SECRET_NAME.search(name):
        if not (is_path(value) or value.startswith("-----")):
            yield from _as_secret(value, named["word"], name)
    else:
        yield from _in_inner_settings(value)
        if not (IDENTIFIER_NAME.search(name) or is_path(value)):
            yield from _random_words_in(value)


def is_ordinary(value: str) -> bool:
    """A switch, a number, a stage, a path or a link: it tells nothing, apart from what `secrets_in` finds."""
    return bool(NO_VALUE.fullmatch(value) or ORDINARY.fullmatch(value) or LINK.fullmatch(value)) or is_path(value)


def is_path(value: str) -> bool:
    """Base64 too may start with a slash."""
    is_base64 = re.fullmatch(r"[A-Za-z0-9/]{16,}", value) and _looks_random(value.replace("/", ""))
    return bool(PATH.fullmatch(value)) and not is_base64


def _random_words_in(text: str) -> Iterator[Secret]:
    return (Secret(word) for word in LONG_WORD.findall(text) if _looks_random(word) and not is_path(word))


def _as_secret(value: str, *labels: str) -> Iterator[Secret]:
    """The most exact label comes last."""
    value = SCHEME.sub("", value)
    is_a_word = re.fullmatch(r"[A-Za-z_ .-]{,15}|\d{,11}|.{,5}", value) and not _looks_random(value)
    distinct = tuple(label for label in labels if label.lower() != value.lower())  # `password=password` is code
    yield Secret(value, (distinct or labels) if is_a_word else ())


def _in_link(link: re.Match[str]) -> Iterator[Secret]:
    user, password, rest = link["user"] or "", link["password"], link["rest"]
    for spelling in {password, unquote(password)} if password and not NO_VALUE.fullmatch(password) else ():
        yield from _as_secret(spelling, "password", f"//{user}")
    yield from _in_inner_settings(rest)
    yield from _in_inner_settings(unquote(rest))
    # A webhook's address has its key in the path, and some links have one for a user's name.
    for part in (user, *rest.partition("?")[0].split("/")[1:]):
        yield from _random_words_in(part)


def _in_inner_settings(text: str) -> Iterator[Secret]:
    for name, value in INNER_SETTING.findall(text):
        if SECRET_NAME.search(name) and not NO_VALUE.fullmatch(value) and not is_path(value):
            yield from _as_secret(value, name)


def _looks_random(word: str) -> bool:
    """Names keep to one kind of character for long, and random text keeps changing."""
    if re.search(r"[0-9a-f]{16}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}", word, re.IGNORECASE):
        return True
    pieces = [piece for piece in re.split(r"[_-]", word) if len(piece) >= 8]
    runs = sum(len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", piece)) for piece in pieces)
    return runs >= 4 and sum(map(len, pieces)) < 3.6 * runs
