"""Edits to facts.toml. Most defeat a proof, which takes a call to have the same facts and history under both packs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from foresign.facts.facts_file import FactsFile, Profile
from foresign.facts.gather import FROM_SIGHTINGS
from foresign.model.capability import Capability
from foresign.model.text import JsonObject, shorten
from foresign.policy.cedar.parser import CedarRule, reference_of
from foresign.policy.pack import Pack
from foresign.workbench.proofs.guesses import command_like, text_like

CLASSES = ("paths", "commands")
"""Sections in which order means nothing."""
BEHIND_SIGHTINGS = frozenset({"trusted", "untrusted", "outbound"})
HISTORY_TAGS = ("history", "tags")


def unmodelled(before: Pack, after: Pack, rules: Iterable[CedarRule], capabilities: list[Capability]) -> Iterator[str]:
    for section in FactsFile.model_fields:
        if section in CLASSES:
            for name, entries in _edits_to(section, before.facts, after.facts).items():
                listed = shorten(", ".join(f"`{entry}`" for entry in entries))
                yield f"[{section}] in facts.toml has changed, and so may the calls in the class {name}: {listed}"
        elif section not in ("tags", "data") and getattr(before.facts, section) != getattr(after.facts, section):
            yield f"[{section}] in facts.toml has changed, and with it the facts that a call has"
    sought = set(_tags_sought([rule.tree["conditions"] for rule in rules]))
    reads_sightings = bool((before.may_need | after.may_need) & FROM_SIGHTINGS)
    sought |= BEHIND_SIGHTINGS if reads_sightings else set()
    for capability in capabilities:
        then, now = before.profile_of(capability), after.profile_of(capability)
        changed = then.tags ^ now.tags
        if before.facts.tracks_trust and after.facts.tracks_trust:  # otherwise one of them cannot tell
            changed |= then.history_tags ^ now.history_tags
        if not changed:
            continue
        if seen := changed if None in sought else changed & sought:
            yield f"[tags] in facts.toml has changed which calls leave `{min(seen)}` in the history that rules read"
        elif _read_differently(then, now, reads_sightings=reads_sightings):
            yield f"the tags of {capability.name} have changed, and with them how it is read or counted"
        elif before.secret_arguments_of(capability.name) != after.secret_arguments_of(capability.name):
            yield f"the tags of {capability.name} have changed, and with them which of its arguments are secret"


def _read_differently(then: Profile, now: Profile, *, reads_sightings: bool) -> bool:
    trusted_output = (then if reads_sightings else now).trusted_output
    return replace(then, tags=now.tags, is_untrusted=now.is_untrusted, trusted_output=trusted_output) != now


def probes(before: FactsFile, after: FactsFile) -> list[JsonObject]:
    """Facts of a call that an added or removed entry is about. They prove nothing, but may give an example."""
    paths, commands = (
        [entry.removeprefix("!") for entries in _edits_to(section, before, after).values() for entry in entries]
        for section in CLASSES
    )
    return [
        *({"paths": [text_like(glob)]} for glob in paths),
        *({"shell": {"programs": [command_like(pattern)]}} for pattern in commands),
    ]


def _edits_to(section: str, before: FactsFile, after: FactsFile) -> dict[str, list[str]]:
    then, now = getattr(before, section), getattr(after, section)
    edits = {name: sorted({*then.get(name, ())} ^ {*now.get(name, ())}) for name in {**then, **now}}
    return {name: entries for name, entries in edits.items() if entries}


def _tags_sought(node: Any) -> Iterator[str | None]:
    """What rules look for in `history.tags`. None if one of them could notice any tag."""
    match node:
        case {"contains": {"left": left, "right": {"Value": str(tag)}}} if reference_of(left) == HISTORY_TAGS:
            yield tag
        case {"containsAny": {"left": left, "right": {"Set": tags}}} | {
            "containsAll": {"left": left, "right": {"Set": tags}}
        } if reference_of(left) == HISTORY_TAGS:
            yield from (tag["Value"] if isinstance(tag.get("Value"), str) else None for tag in tags)
        case _ if (path := reference_of(node)) is not None:
            if path == HISTORY_TAGS[: len(path)] and "has" not in node:
                yield None
        case dict() | list():
            for part in node.values() if isinstance(node, dict) else node:
                yield from _tags_sought(part)
