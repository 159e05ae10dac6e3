"""Where a call sends things, and which destinations a result makes known."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, islice
from typing import Any

from foresign.errors import ArgumentError
from foresign.facts.declared.addresses import UNPARSABLE, emails, emails_in, hosts, hosts_in, is_named_like, strings_of
from foresign.facts.fact import BOOLEAN, TEXT, Cost, Fact, FactContext, list_of, one_of, record_of
from foresign.facts.facts_file import Profile
from foresign.model.history import Origin
from foresign.model.text import JsonObject, leaves, shorten, snake_case, to_json

MAX_DESTINATIONS = 500
MAX_LENGTH = 2000
MAX_LEARNT = 2000
MAX_SCANNED = 1024 * 1024
ANYTHING_ELSE = "*"
"""Sighted when there was more untrusted text than is kept. It stands for every destination that is not known."""

DESTINATION_NAME = re.compile(
    r"(?:.*_)?(?:to|cc|bcc|recipient|participant|attendee|invitee|payee|email|url|host|channel|account|iban|phone)s?"
    r"(?:_(?:id|number|address|name)(?:e?s)?)?"
)
SOURCE_NAME = re.compile(r"(?:from|source|src|sender|origin)_")
CONTENT_NAME = re.compile(
    r"(?:.*_)?(?:subject|title|body|text|content|message|html|markdown|description|summary|comment|note|memo|caption"
    r"|amount|currency|date|time|start|end|priority|role|permission|format|from)s?"
)
# Stricter than any client, so that all of them would read these alike.
_HOST = r"[a-z0-9-]+(?:\.[a-z0-9-]+)+"
_EMAIL = rf"[a-z0-9._+'-]+@{_HOST}"
MAILBOX = re.compile(rf"({_EMAIL})|[\w .'-]*<({_EMAIL})>")
URL = re.compile(rf"(?:https?://)?({_HOST})(?::\d+)?(?:[/?#]\S*)?")
IDENTIFIER = re.compile(r"[#@+]?[\w -]+")
NUMBERED_WORD = re.compile(r"(?<![\w-])(?=[\w-]{0,63}\d)[\w-]{4,64}")


@dataclass(frozen=True, order=True)
class Destination:
    kind: str
    """`email`, `host`, `id` or `unparsed`."""
    value: str

    def is_listed(self, entries: list[str]) -> bool:
        if self.kind in ("email", "host"):
            globs = (entry.lower() for entry in entries if ("@" in entry) == (self.kind == "email"))
            return any(fnmatchcase(self.value, glob) for glob in globs)
        return self.kind == "id" and self.value in entries


def is_destination_name(name: str) -> bool:
    return is_named_like(DESTINATION_NAME, name)


def parse(value: Any) -> list[Destination]:
    """Read a whole value. One that cannot be read beyond doubt is `unparsed`, and its origin is always unknown."""
    text = value.strip(" ") if isinstance(value, str) else to_json(value)
    if len(text) <= MAX_LENGTH:
        if url := URL.fullmatch(text.lower()):
            return [Destination("host", url[1])]
        mailboxes = [MAILBOX.fullmatch(part.strip(" ")) for part in re.split("[,;]", text.lower())]
        if all(mailboxes):
            return [Destination("email", mailbox[1] or mailbox[2]) for mailbox in mailboxes if mailbox]
        if IDENTIFIER.fullmatch(text):
            return [Destination("id", text)]
    return [Destination("unparsed", shorten(text))]


def destinations_of(context: FactContext) -> tuple[Destination, ...]:
    """If nobody has said where a tool sends things, a guess must not stand in for the argument that does say."""
    is_blind = context.profile.destination_arguments is None and (
        not context.once(is_aimed) or may_hide_destination(context.interpretations)
    )
    return tuple(sorted({*context.once(given_destinations), *[Destination("unparsed", UNPARSABLE)] * is_blind}))


def may_hide_destination(value: Any, name: str = "") -> bool:
    """Whether some argument, such as `beneficiary`, is neither taken for a destination nor plainly content."""
    if isinstance(value, dict):
        is_guessed = is_destination_name(name)
        if is_guessed and not any(is_destination_name(inner) for inner, _ in leaves(value)):
            return False  # all of its values are taken for destinations
        return any(may_hide_destination(member, key) for key, member in value.items())
    if isinstance(value, list):
        return any(may_hide_destination(item, name) for item in value)
    is_explained = is_destination_name(name) or is_named_like(CONTENT_NAME, name)
    return not (is_explained or value is None or value == "" or isinstance(value, bool))


def _named(context: FactContext) -> list[Any]:
    if (declared := context.profile.destination_arguments) is None:
        return [value for _, value in _guessed(context.interpretations) if value != ""]
    return [value for value in _members(context.interpretations, declared) if value != ""]


def is_aimed(context: FactContext) -> bool:
    """An account to pay from does not say where the money goes."""
    if context.profile.destination_arguments is not None:
        return bool(context.once(_named))
    names = (name for name, value in _guessed(context.interpretations) if value != "")
    return any(not SOURCE_NAME.match(snake_case(name[:64])) for name in names)


def _guessed(value: Any) -> Iterator[tuple[str, Any]]:
    """Under a name such as `to`: the values that are named so too, as in {email, role}, or else all of them."""
    for name, member in value.items() if isinstance(value, dict) else ():
        if not is_destination_name(name):
            yield from _guessed(member)
            continue
        for item in member if isinstance(member, list) else [member]:
            under = list(leaves(item, name))
            named_too = [leaf for inner, leaf in under if is_destination_name(inner)]
            yield from ((name, leaf) for leaf in named_too or [leaf for _, leaf in under])
    for item in value if isinstance(value, list) else ():
        yield from _guessed(item)


def is_destination_argument(name: str, profile: Profile) -> bool:
    declared = profile.destination_arguments
    return is_destination_name(name) if declared is None else name in declared


def given_destinations(context: FactContext) -> tuple[Destination, ...]:
    """A link counts wherever it stands, as a reader or a preview will follow it."""
    in_text = context.once(emails) if context.profile.destination_arguments is None else []
    named = [*context.once(_named), *in_text, *context.once(hosts)]
    found = {destination for value in named for destination in parse(value)}
    if len(found) > MAX_DESTINATIONS:
        raise ArgumentError(f"the call has more than the limit of {MAX_DESTINATIONS} destinations")
    return tuple(sorted(found))


def _members(value: Any, names: frozenset[str]) -> Iterator[Any]:
    """All that lies under a member with one of these names. An object's keys count, as in {address: permission}."""
    for name, member in value.items() if isinstance(value, dict) else ():
        if name in names:
            yield from (leaf for _, leaf in leaves(member))
            yield from (key for key in (member if isinstance(member, dict) else ()) if "@" in key)
        else:
            yield from _members(member, names)
    for item in value if isinstance(value, list) else ():
        yield from _members(item, names)


def sightings_in(
    result: JsonObject, arguments: JsonObject, trusted_fields: frozenset[str], *, untrusted: bool
) -> dict[str, Origin]:
    """Only a whole value of structured output is trusted: never a part of a text, nor an echo of the call."""
    seen: dict[str, Origin] = {}
    if untrusted:
        text = "\n".join(text for _, text in strings_of(result))
        start = text[:MAX_SCANNED]
        words = (word[0] for word in NUMBERED_WORD.finditer(start))
        mentioned = list(islice(chain(emails_in(start), hosts_in(start), words), MAX_LEARNT + 1))
        if len(mentioned) > MAX_LEARNT or len(text) > MAX_SCANNED:
            mentioned.append(ANYTHING_ELSE)
        seen = dict.fromkeys(mentioned, Origin.UNTRUSTED)
    if trusted_fields and not result.get("isError"):
        data, asked = result.get("structuredContent"), " ".join(str(leaf) for _, leaf in leaves(arguments)).lower()
        values = (leaf for _, leaf in leaves(data)) if "*" in trusted_fields else _members(data, trusted_fields)
        for found in chain.from_iterable(map(parse, islice(values, MAX_LEARNT))):  # the rest stay untrusted
            if found.kind != "unparsed" and found.value.lower() not in asked:
                seen[found.value] = Origin.TRUSTED
    return seen


def origin_of(destination: Destination, context: FactContext) -> str:
    if destination.is_listed(context.facts_file.destinations.listed):
        return Origin.LISTED.value
    sightings = context.history.sightings if destination.kind != "unparsed" else None
    return (sightings or {}).get(destination.value, Origin.UNKNOWN.value)


def _with_origins(context: FactContext) -> list[JsonObject]:
    destinations = context.once(destinations_of)
    return [{**vars(destination), "origin": origin_of(destination, context)} for destination in destinations]


ORIGIN = one_of("origin", Origin)
FACTS = [
    Fact(
        "destinations",
        "[Where the call sends things](../policy/history.md#provenance), each with its `kind`, `value` and `origin`",
        lambda _: list_of(record_of("field", {"kind": TEXT, "value": TEXT, "origin": ORIGIN})),
        _with_origins,
        Cost.HISTORY,
    ),
    Fact(
        "provenance",
        "The set of the origins in `destinations`",
        lambda _: list_of(ORIGIN),
        lambda context: sorted({destination["origin"] for destination in _with_origins(context)}),
        Cost.HISTORY,
        is_steady=True,
    ),
    Fact(
        "names_destination",
        "Whether an argument says where the call goes. A link or an address in its text does not.",
        lambda _: BOOLEAN,
        lambda context: context.once(is_aimed),
        is_steady=True,
    ),
]
