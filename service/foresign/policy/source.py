"""Reading a pack's folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from foresign.errors import FileError
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.policy.rego.reader import Module, Reference, read_module
from foresign.support.files import read_text

CASES_FOLDER = "cases"
OPA_DATA_FILES = frozenset({"data.json", "data.yaml", "data.yml"})
MAX_PACK_BYTES = 8 * 1024 * 1024
MAX_CATALOGUE_BYTES = 64 * 1024 * 1024
MAX_ENTRIES = 10_000
FOR_CEDAR = re.compile(r'"(?:uid|staticPolicies|templateId|template_id)"\s*:|"effect"\s*:\s*"(?:permit|forbid)"')


def read_source(folder: Path) -> PackSource:
    if not folder.is_dir():
        raise FileError(
            folder, "the policy folder is missing", advice="check the path that names it, or run `foresign init`"
        )
    files: dict[str, str] = {}
    size = 0
    beside: list[Path] = []
    for path in visible_files(folder):
        name = path.relative_to(folder).as_posix()
        if path.name.lower() in OPA_DATA_FILES or (path.name.lower() == FACTS_FILE and name != FACTS_FILE):
            # Passing over it would switch off every rule that reads it.
            raise FileError(path, "would not be loaded", advice=f"move its content to {folder / FACTS_FILE}")
        if may_hold_data(name):
            beside.append(path)
        if not is_pack_file(name):
            continue
        files[name] = read_text(path)
        if not files[name].strip():
            raise FileError(path, "is empty", advice="delete it, or leave a comment in it")
        if (size := size + len(files[name].encode())) > MAX_PACK_BYTES:
            raise FileError(folder, f"the pack is larger than the limit of {MAX_PACK_BYTES} bytes")
    if files.keys() <= {FACTS_FILE}:
        raise FileError(folder, "the policy folder has no .cedar or .rego file", advice="run `foresign init`")
    source = PackSource(folder, files)
    for path in beside:
        _refuse_if_relied_on(path, source)
    return source


def _refuse_if_relied_on(path: Path, source: PackSource) -> None:
    """Cedar's and OPA's own tools would load it. Passing over it would switch off every rule that reads it."""
    if '"servers"' in (text := read_text(path, MAX_CATALOGUE_BYTES)) and '"inputSchema"' in text:
        return  # a catalogue
    if FOR_CEDAR.search(text) or ("entities" in path.name.lower() and source.ending_in(".cedar")):
        advice = f"write rules in .cedar files, and put groups on tokens and lists under [data] in {FACTS_FILE}"
        raise FileError(path, "holds Cedar entities or policies, which would not be loaded", advice=advice)
    modules = [read_module(text) for text in source.ending_in(".rego").values()]
    for reference in (reference for module in modules for reference in module.references):
        if reference[0] == "data" and not any(_defines(module, reference[1:]) for module in modules):
            advice = f"move its content under [data] in {FACTS_FILE}, and read that as input.data"
            raise FileError(path, f"would not be loaded, and a rule reads {'.'.join(reference)}", advice=advice)


def _defines(module: Module, path: Reference) -> bool:
    """Whether a path into `data` leads to the module's package or to one of its rules."""
    package = tuple(module.package.split("."))
    places = {package, *((*package, definition.name) for definition in module.definitions)}
    return path[: len(package) + 1] in places


def may_hold_data(name: str) -> bool:
    return name.lower().endswith((".json", ".yaml", ".yml")) and not name.startswith(f"{CASES_FOLDER}/")


def is_pack_file(name: str) -> bool:
    return name == FACTS_FILE or (name.lower().endswith((".cedar", ".rego")) and not is_rego_test(name))


def is_rego_test(name: str) -> bool:
    return name.lower().endswith("_test.rego")


def visible_files(folder: Path) -> Iterator[Path]:
    """Files in name order, following symlinks, without what editors and Kubernetes keep beside them."""

    def refuse(error: OSError) -> None:
        raise FileError(error.filename, f"cannot be read ({error.strerror})")

    visited: set[str] = set()
    entries = 0
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=refuse):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        if (entries := entries + len(folders) + len(names)) > MAX_ENTRIES:
            raise FileError(folder, f"holds more than the limit of {MAX_ENTRIES} files and folders")
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith((".", "#")))
