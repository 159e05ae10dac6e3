"""Giving a pack the installed base. The new pack is whole and checked before the folder changes."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from foresign.errors import FileError
from foresign.facts.base_facts import merged_facts
from foresign.model.pack_source import BASE_FOLDER, PackSource
from foresign.policy.base import passages_of, rules_in_force
from foresign.policy.source import base_fault, source_of
from foresign.setup.moving import Move, digests_of, entries_of, origin_of
from foresign.setup.project import Engine, base_files, origin_of_base, write_files

IN_BASE = f"{BASE_FOLDER}/"


def upgraded(source: PackSource) -> tuple[PackSource, list[str]]:
    """Return the new pack, and what its owner should know of the move."""
    texts, notes = _texts_of(source), []
    if any(name.startswith(IN_BASE) for name in texts):
        name, engine = origin_of_base(source)
        texts = {file: text for file, text in texts.items() if not file.startswith(IN_BASE)}
        if base_fault(source):
            notes.append("Not placed: base/ was edited or incomplete. Make any such edit again in your own files.")
    else:
        move = Move(source, origin := origin_of(source))
        name, engine, texts, notes = origin.name, Engine(origin.engine), move.texts, move.notes
    return source_of(source.folder, texts | base_files(name, engine)), notes


def differences(old: PackSource, new: PackSource) -> Iterator[str]:
    passages = [passages_of(rules_in_force(source).company) for source in (old, new)]
    for kind, of_rules in ("rule", True), ("helper", False):
        before, after = (digests_of(found, of_rules=of_rules) for found in passages)
        for name in sorted(before | after):
            if before.get(name) != after.get(name):
                yield f"{'added' if name not in before else 'changed' if name in after else 'removed':8} {kind} {name}"
    was, now = (entries_of(merged_facts(source)) for source in (old, new))
    yield from (f"added    {entry}" for entry in now if entry not in was)
    yield from (f"removed  {entry}" for entry in was if entry not in now)


@contextmanager
def staged(old: PackSource, new: PackSource) -> Iterator[Path]:
    """A copy of the folder that holds the new pack, beside it so that a rename can put it in place."""
    folder, before, after = old.folder.resolve(), _texts_of(old), _texts_of(new)
    copy = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        shutil.copytree(folder, copy, symlinks=True, dirs_exist_ok=True)
        changed = [name for name in before | after if before.get(name) != after.get(name)]
        for name in changed:
            if not (copy / name).parent.resolve().is_relative_to(copy):
                raise FileError(old.folder / name, "is in a linked folder", advice="upgrade the pack where it is kept")
            (copy / name).unlink(missing_ok=True)
        write_files(copy, {name: after[name] for name in changed if name in after})
        for parent in {(copy / name).parent for name in changed}:
            if not any(parent.iterdir()):
                parent.rmdir()
        yield copy
    finally:
        shutil.rmtree(copy, ignore_errors=True)


def put_in_place(copy: Path, folder: Path) -> Path:
    """Return where the old folder is kept."""
    folder = folder.resolve()
    names = (folder.with_name(f"{folder.name}.before-upgrade-{number}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    folder.rename(kept)
    try:
        copy.rename(folder)
    except BaseException:
        kept.rename(folder)
        raise
    return kept


def _texts_of(source: PackSource) -> dict[str, str]:
    return {**source.files, **source.cases}
