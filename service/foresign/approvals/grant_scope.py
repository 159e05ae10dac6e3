"""Working out a held call's scope. It needs the same facts whether or not a rule reads them."""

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
    context: FactContext, policy: str, definition: str, free: list[str], fingerprints: dict[str, str], like: Likeness
) -> GrantScope | None:
    """None for a call of which too little is known to say what is like it."""
    shell, sql, destinations = _fact(context, "shell"), _fact(context, "sql"), context.once(given_destinations)
    folders = set(_folders(context))
    scope = GrantScope(
        policy,
        definition,
        sorted(folder for folder in folders if not any(lies_in(folder, other) for other in folders - {folder})),
        sorted(shell.get("classes", ())),
        shell.get("pushes_to", []),
        sql.get("operations", []),
        sorted({destination.value for destination in destinations}),
        free,
        fingerprints,
        fixed(like.shown, free),
        sorted(_addressed(context)),
        list(context.where.roots) if context.call.enforcer else [],
        like.wording,
        like.ceilings,
        like.choices,
    )
    is_unknown = {OPAQUE, UNCLASSIFIED, UNKNOWN} & {*scope.classes, *scope.operations, *scope.branches}
    home = context.where.home or os.path.expanduser("~")
    is_everywhere = any(folder == "/" or lies_in(home, folder) or ".." in folder.split("/") for folder in folders)
    is_wholesale = not folders.isdisjoint(context.once(paths_of).changed)  # such as removing the repository itself
    return (
        None
        if is_unknown
        or is_everywhere
        or is_wholesale
        or any(destination.kind == "unparsed" for destination in destinations)
        else scope
    )


def _fact(context: FactContext, name: str) -> Any:
    return context.facts.get(name) or next(fact for fact in ALL_FACTS if fact.name == name).compute(context) or {}


def _folders(context: FactContext) -> Iterator[str]:
    """For each path, the repository around it, or else its folder."""
    found, script, is_local = context.once(paths_of), context.once(script_of), context.where.local
    working = set(working_folders(context, script)) if script else set()
    for path in {*found.places, *found.changed, *working}:
        if is_local and (repository := context.machine.repository(path)):
            yield repository.work_tree
        elif reported := [folder for folder in context.machine.project if lies_in(path, folder)]:
            yield min(reported, key=len)
        else:
            is_folder = path in working or path.endswith("..") or (is_local and context.machine.is_folder(path))
            yield path if is_folder else os.path.dirname(path) or "."


def _addressed(context: FactContext) -> Iterator[str]:
    for name, value in context.call.arguments.items():
        if is_destination_argument(name, context.profile) and any(str(leaf).strip() for _, leaf in leaves(value)):
            yield name
