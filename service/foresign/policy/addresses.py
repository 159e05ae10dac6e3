"""Finding hosts and e-mail addresses in text.

Clients disagree on where a URL's host starts and ends, so a doubtful one yields every reading.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import unquote

from foresign.errors import ArgumentError
from foresign.model.text import JsonObject, leaves, snake_case

MAX_ADDRESSES = 10_000
MAX_AUTHORITY = 2000
UNPARSABLE = "(unparsable)"

SCHEME = r"(?:(?:https?|wss?|ftp):[/\\]*|(?<=[a-z0-9])://)"
LINK = re.compile(rf"(?:{SCHEME}|(?<![\w./@-])(?=www\.))(?=([^\s/?#]{{1,{MAX_AUTHORITY}}}))")
WHOLE_URL = re.compile(r"[a-z][a-z0-9+.-]*:[/\\]{2}([^/?#]+)")
HOST = re.compile(r"\[[0-9a-f:.]+\]|[\w.-]*")
HOST_ARGUMENT = re.compile(r"(?:.*_)?(?:host|hostname|domain|url|endpoint|site|website|link)s?")
AT_DOMAIN = re.compile(r"(?<=\S)@((?:[\w-]+\.)+[\w-]+|\[[^\]\s]{1,60}\])")
LOCAL_PART = re.compile(r"""(?:"[^"]*"|[\w%+][\w.%+'-]*)\Z""")


def fold_address(text: str) -> str:
    """As a resolver reads it: full-width letters and ideographic stops are their plain forms."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u3002", ".").lower()


def hosts_in(text: str) -> Iterator[str]:
    text = fold_address(text)
    for link in LINK.finditer(text):
        yield from _readings(link[1])
    # A URL parser drops tabs and line ends, and allows a space before the `@`.
    if (url := WHOLE_URL.match(text.lstrip())) and re.search(r"\s", url[1]):
        if "@" in url[1]:
            yield from _readings(re.sub(r"[\t\r\n]", "", url[1]).rpartition("@")[2].partition(" ")[0])
        elif " " not in url[1].strip():
            yield from _readings("".join(url[1].split()))


def _readings(authority: str) -> Iterator[str]:
    if len(authority) >= MAX_AUTHORITY:
        yield UNPARSABLE
        return
    for reading in {authority, authority.partition("\\")[0]}:
        written = fold_address(unquote(reading.rpartition("@")[2]))
        plain = host[0] if (host := HOST.match(written)) else ""
        if name := plain.strip(".[]"):
            yield name
        if re.search(r"\.\w", written[len(plain) :]):  # more labels follow, so the host may not end where it seems to
            yield written


def emails_in(text: str) -> Iterator[str]:
    text = fold_address(text)
    for at in AT_DOMAIN.finditer(text):
        local = LOCAL_PART.search(text, max(0, at.start() - 80), at.start())
        yield f"{local[0] if local else ''}@{at[1]}"


def hosts_of(arguments: JsonObject) -> list[str]:
    """Those of links anywhere, and the values of arguments with names such as `host` and `url`."""
    return within_limit(host for name, text in strings_of(arguments) for host in hosts_in(_as_link(name, text)))


def emails_of(arguments: JsonObject) -> list[str]:
    return within_limit(address for _, text in strings_of(arguments) for address in emails_in(text))


def _as_link(name: str, text: str) -> str:
    is_bare = HOST_ARGUMENT.fullmatch(snake_case(name[-64:])) and not re.match(
        r"(?i)\s*(?:\w+://|https?:|/(?!/))", text
    )
    return f"https://{text.strip()}" if is_bare else text


def strings_of(value: object) -> Iterator[tuple[str, str]]:
    return ((name, text) for name, text in leaves(value) if isinstance(text, str))


def within_limit(addresses: Iterable[str]) -> list[str]:
    if len(found := list(islice(addresses, MAX_ADDRESSES + 1))) > MAX_ADDRESSES:
        raise ArgumentError(f"the call holds more than the limit of {MAX_ADDRESSES} links and addresses")
    return sorted(set(found))
