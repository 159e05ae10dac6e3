"""Working out a held call's reach. It needs the same facts whether or not a rule reads them."""

import os
from collections.abc import Iterator
from typing import Any

from foresign.approvals.likeness import Likeness
from foresign.facts.declared.destinations import given_destinations, is_destination_argument
from foresign.facts.declared.git import working_folders
from foresign.facts.declared.paths import paths_of
from foresign.facts.fact import FactContext
from foresign.facts.gather import ALL_FACTS
from foresign.facts.shell.of_call import script_of
from foresign.facts.shell.patterns import OPAQUE, UNCLASSIFIED
from foresign.model.grant_scope import GrantScope, fixed
from foresign.model.places import lies_in
from foresign.model.text import leaves
from foresign.support.repositories import UNKNOWN


def grant_scope_of(
    subject: FactContext, policy: str, definition: str, free: list[str], fingerprints: dict[str, str], like: Likeness
) -> GrantScope | None:
    """None for a call of which too little is known to say what is like it."""
    shell, sql, destinations = _fact(subject, "shell"), _fact(subject, "sql"), subject.once(given_destinations)
    folders = set(_folders(subject))
    reach = GrantScope(
        policy,
        definition,
        sorted(it for it in folders if not any(lies_in(it, other) for other in folders - {it})),
        sorted(shell.get("classes", ())),
        shell.get("pushes_to", []),
        sql.get("operations", []),
        sorted({it.value for it in destinations}),
        free,
        fingerprints,
        fixed(like.shown, free),
        sorted(_addressed(subject)),
        list(subject.where.roots) if subject.call.enforcer else [],
        like.wording,
        like.ceilings,
        like.choices,
    )
    is_unknown = {OPAQUE, UNCLASSIFIED, UNKNOWN} & {*reach.classes, *reach.operations, *reach.branches}
    home = subject.where.home or os.path.expanduser("~")
    is_everywhere = any(it == "/" or lies_in(home, it) or ".." in it.split("/") for it in folders)
    is_wholesale = not folders.isdisjoint(subject.once(paths_of).changed)  # such as removing the repository itself
    return (
        None
        if is_unknown or is_everywhere or is_wholesale or any(it.kind == "unparsed" for it in destinations)
        else reach
    )


def _fact(subject: FactContext, name: str) -> Any:
    return subject.facts.get(name) or next(it for it in ALL_FACTS if it.name == name).compute(subject) or {}


def _folders(subject: FactContext) -> Iterator[str]:
    """For each path, the repository around it, or else its folder."""
    found, script, is_local = subject.once(paths_of), subject.once(script_of), subject.where.local
    working = set(working_folders(subject, script)) if script else set()
    for path in {*found.places, *found.changed, *working}:
        if is_local and (repository := subject.machine.repository(path)):
            yield repository.work_tree
        elif reported := [it for it in subject.machine.project if lies_in(path, it)]:
            yield min(reported, key=len)
        else:
            is_folder = path in working or path.endswith("..") or (is_local and subject.machine.is_folder(path))
            yield path if is_folder else os.path.dirname(path) or "."


def _addressed(subject: FactContext) -> Iterator[str]:
    for name, value in subject.call.arguments.items():
        if is_destination_argument(name, subject.profile) and any(str(leaf).strip() for _, leaf in leaves(value)):
            yield name
