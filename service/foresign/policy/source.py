"""Reading a pack's folder."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from foresign.errors import FileError
from foresign.model.pack_source import BASE_FOLDER, BASE_MANIFEST, FACTS_FILE, LAYERS_FOLDER, MANIFEST_FILE, PackSource
from foresign.model.text import digest_of, shorten
from foresign.policy.rego.reader import Module, Reference, read_module
from foresign.support.files import parse_toml, read_text

CASES_FOLDER = "cases"
ANY_PART = rf"(?:{BASE_FOLDER}/|{LAYERS_FOLDER}/[^/]+/)?"
FACTS = re.compile(ANY_PART + re.escape(FACTS_FILE))
IN_CASES = re.compile(f"{ANY_PART}{CASES_FOLDER}/")
OPA_DATA_FILES = frozenset({"data.json", "data.yaml", "data.yml"})
MAX_PACK_BYTES = 8 * 1024 * 1024
MAX_CASES_BYTES = 64 * 1024 * 1024
MAX_CATALOGUE_BYTES = 64 * 1024 * 1024
MAX_ENTRIES = 10_000
FOR_CEDAR = re.compile(r'"(?:uid|staticPolicies|templateId|template_id)"\s*:|"effect"\s*:\s*"(?:permit|forbid)"')


def read_source(folder: Path, *, with_any_base: bool = False) -> PackSource:
    """`with_any_base` is for the upgrade that mends a base which does not match its digest."""
    if not folder.is_dir():
        raise FileError(
            folder, "the policy folder is missing", advice="check the path that names it, or run `foresign init`"
        )
    names = [path.relative_to(folder).as_posix() for path in visible_files(folder)]
    source = _assemble(folder, names, lambda name: read_text(folder / name))
    for name in filter(may_hold_data, names):
        _refuse_if_relied_on(folder / name, source)
    if not with_any_base and (fault := base_fault(source)):
        raise fault
    return source


def source_of(folder_name: str | Path, texts: Mapping[str, str]) -> PackSource:
    """From the `files` and `cases` of a pack that is not on this disk. Errors call its folder `folder_name`."""
    folder = Path(folder_name)
    if len(texts) > MAX_ENTRIES:
        raise FileError(folder, f"holds more than the limit of {MAX_ENTRIES} files and folders")
    for name, text in texts.items():
        is_visible = all(part and not part.startswith(".") for part in name.split("/"))
        if not (is_visible and (is_pack_file(name) or is_cases_file(name))) or "\0" in name + text:
            raise FileError(folder, f"holds {shorten(name)!r}, which cannot be part of a pack")
    source = _assemble(folder, sorted(texts, key=_walking_order), texts.__getitem__)
    if fault := base_fault(source):
        raise fault
    return source


def base_digests(base: PackSource) -> dict[str, str]:
    """As its manifest has them. The cases have their own, as a record or a deployment may leave them out."""
    files = {name: text for name, text in base.files.items() if name != MANIFEST_FILE}
    return {"digest": digest_of(files)} | ({"cases_digest": digest_of(base.cases)} if base.cases else {})


def base_fault(source: PackSource) -> FileError | None:
    folder, advice = source.folder / BASE_FOLDER, "run `foresign policy upgrade` to write it afresh"
    if not source.base:
        if not any(name.startswith(f"{BASE_FOLDER}/") for name in (*source.files, *source.cases)):
            return None
        return FileError(folder, f"has no {MANIFEST_FILE}", advice=f"{advice}; if the files are your own, rename it")
    with suppress(FileError):
        if base_digests(source.base).items() <= parse_toml(source.files[BASE_MANIFEST], folder).items():
            return None
    problem = f"does not match the digest in its {MANIFEST_FILE}, so it was edited or is half written"
    return FileError(folder, problem, advice=f"make your changes in your own files, and {advice}")


def _walking_order(name: str) -> tuple[list[str], str]:
    *folders, file = name.split("/")
    return folders, file


def _assemble(folder: Path, names: list[str], read: Callable[[str], str]) -> PackSource:
    files: dict[str, str] = {}
    cases: dict[str, str] = {}
    size = cases_size = 0
    for name in names:
        if (file := Path(name).name.lower()) in OPA_DATA_FILES or (file == FACTS_FILE and not is_pack_file(name)):
            raise _not_loaded(folder, name)
        if is_cases_file(name):
            cases[name] = read(name)
            if (cases_size := cases_size + len(cases[name].encode())) > MAX_CASES_BYTES:
                raise FileError(folder, f"the pack's cases are larger than the limit of {MAX_CASES_BYTES} bytes")
        elif is_pack_file(name):
            files[name] = read(name)
            if not files[name].strip() and not name.startswith(f"{BASE_FOLDER}/"):
                raise FileError(folder / name, "is empty", advice="delete it, or leave a comment in it")
            if (size := size + len(files[name].encode())) > MAX_PACK_BYTES:
                raise FileError(folder, f"the pack is larger than the limit of {MAX_PACK_BYTES} bytes")
    source = PackSource(folder, files, cases)
    if not (source.ending_in(".cedar") or source.ending_in(".rego")):
        raise FileError(folder, "the policy folder has no .cedar or .rego file", advice="run `foresign init`")
    for name in source.own.ending_in(f"/{FACTS_FILE}").keys() - {f"{BASE_FOLDER}/{FACTS_FILE}"}:
        parse_toml(files.get(FACTS_FILE, ""), folder / FACTS_FILE)  # a fault there hides its [layers]
        raise _not_loaded(folder, name)
    return source


def _not_loaded(folder: Path, name: str) -> FileError:
    """Passing over it would switch off every rule that reads it."""
    return FileError(folder / name, "would not be loaded", advice=f"move its content to {folder / FACTS_FILE}")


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
    return name.lower().endswith((".json", ".yaml", ".yml")) and not IN_CASES.match(name)


def is_pack_file(name: str) -> bool:
    is_rules = name.lower().endswith((".cedar", ".rego")) and not is_rego_test(name)
    return is_rules or name == BASE_MANIFEST or bool(FACTS.fullmatch(name))


def is_cases_file(name: str) -> bool:
    return is_rego_test(name) or (bool(IN_CASES.match(name)) and name.lower().endswith((".yaml", ".yml")))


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
