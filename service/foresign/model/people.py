"""One person, whether they come by token, through the identity provider or from the command line."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from foresign.model.principal import Principal

ANY_ACCOUNT = "os:*"
"""Among a requester's names, it says that they are a person, and so may be at the command line too."""


def may_be_same(first: Iterable[str], second: Iterable[str]) -> bool:
    """Generous, so it serves only to refuse a vote. `Ann`, `oidc:ann` and `ann@example.com` all match `ann`."""
    ours, theirs = ({re.sub("^(oidc|os):", "", name.strip().casefold()) for name in names} for names in (first, second))
    return bool(ours & _with_mailboxes(theirs) or theirs & _with_mailboxes(ours))


def is_account(names: Iterable[str]) -> bool:
    """Whether they are known only as a user of the operating system, which any person may be."""
    return all(name.startswith("os:") for name in names)


def _with_mailboxes(names: set[str]) -> set[str]:
    return names | {name.partition("@")[0] for name in names}


def linked(person: Principal, people: Mapping[str, list[str]]) -> Principal:
    everyone = [{name, *ids} for name, ids in people.items()]
    links = frozenset().union(*(ids for ids in everyone if person.id in ids))
    aliases = person.aliases.union(*(ids for ids in everyone if may_be_same(person.names, ids)))
    return replace(person, links=links, aliases=aliases)
