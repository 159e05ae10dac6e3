"""The capabilities that a proof goes through."""

from collections.abc import Iterable, Iterator
from glob import escape
from typing import Any

from foresign.facts.facts_file import FactsFile
from foresign.model.capability import Capability
from foresign.policy.cedar.parser import CedarRule
from foresign.workbench.catalogue import Catalogue


def capabilities_for(tools: Catalogue, rules: Iterable[CedarRule], *facts_files: FactsFile) -> list[Capability]:
    """Every tool is one of them, or is treated exactly like one."""
    named = _actions_in([it.tree for it in rules])
    globs = (glob for it in facts_files for glob in it.name_globs)
    return tools.with_each_kind([*map(escape, named), *globs]).most_telling_first()


def _actions_in(tree: Any) -> Iterator[str]:
    match tree:
        case {"type": "Action", "id": str(name)}:
            yield name
        case dict() | list():
            for part in tree.values() if isinstance(tree, dict) else tree:
                yield from _actions_in(part)
