"""One person, whether they come by token, through the identity provider or from the command line."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from foresign.model.principal import Principal


def may_be_same(these: Iterable[str], those: Iterable[str]) -> bool:
    """Generous, so it serves only to refuse a vote. `Ann`, `oidc:ann` and `ann@example.com` all match `ann`."""
    ours, theirs = ({re.sub("^(oidc|os):", "", name.strip().casefold()) for name in it} for it in (these, those))
    return bool(ours & _with_mailboxes(theirs) or theirs & _with_mailboxes(ours))


def _with_mailboxes(names: set[str]) -> set[str]:
    return names | {name.partition("@")[0] for name in names}


def linked(person: Principal, people: Mapping[str, list[str]]) -> Principal:
    everyone = [{name, *ids} for name, ids in people.items()]
    links = frozenset().union(*(ids for ids in everyone if person.id in ids))
    aliases = person.aliases.union(*(ids for ids in everyone if may_be_same(person.names, ids)))
    return replace(person, links=links, aliases=aliases)
