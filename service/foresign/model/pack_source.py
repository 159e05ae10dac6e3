"""A pack's text: what its digest covers and what the log keeps, and the parts that it is made of."""

import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from foresign.model.text import digest_of

FACTS_FILE = "facts.toml"
BASE_FOLDER = "base"
LAYERS_FOLDER = "layers"
MANIFEST_FILE = "pack.toml"
BASE_MANIFEST = f"{BASE_FOLDER}/{MANIFEST_FILE}"


@dataclass(frozen=True)
class PackSource:
    folder: Path
    files: Mapping[str, str]
    """Text by path within the folder."""
    cases: Mapping[str, str] = field(default_factory=dict)
    """Likewise for cases files and Rego tests, which the digest does not cover."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.files)

    def ending_in(self, suffix: str) -> dict[str, str]:
        return {name: text for name, text in self.files.items() if name.lower().endswith(suffix)}

    @cached_property
    def real_paths(self) -> list[Path]:
        """Where the files really are, which symlinks can put outside the folder."""
        return [Path(os.path.realpath(self.folder / name)) for name in self.files]

    @cached_property
    def base(self) -> "PackSource | None":
        """The shipped pack that this one builds on, as a pack of its own."""
        return self._within(BASE_FOLDER) if BASE_MANIFEST in self.files else None

    @cached_property
    def company(self) -> "PackSource":
        """All but the layers."""
        return self.only(lambda name: not name.startswith(f"{LAYERS_FOLDER}/")) if self.has_layers else self

    @cached_property
    def own(self) -> "PackSource":
        """All but the base and the layers."""
        return self.company.only(lambda name: not name.startswith(f"{BASE_FOLDER}/")) if self.base else self.company

    @cached_property
    def layers(self) -> dict[str, "PackSource"]:
        """By the name of its folder. Without `[layers]`, a folder called `layers` is like any other."""
        paths = [name.split("/") for name in (*self.files, *self.cases) if self.has_layers]
        names = {path[1] for path in paths if path[0] == LAYERS_FOLDER and path[2:]}
        return {name: self._within(f"{LAYERS_FOLDER}/{name}") for name in sorted(names)}

    @cached_property
    def has_layers(self) -> bool:
        try:
            return "layers" in tomllib.loads(self.files.get(FACTS_FILE, ""))
        except (tomllib.TOMLDecodeError, RecursionError):
            return False  # reading the facts reports it

    def only(self, is_kept: Callable[[str], bool]) -> "PackSource":
        files, cases = (
            {name: text for name, text in texts.items() if is_kept(name)} for texts in (self.files, self.cases)
        )
        return PackSource(self.folder, files, cases)

    def _within(self, folder: str) -> "PackSource":
        files, cases = (
            {name.removeprefix(f"{folder}/"): text for name, text in texts.items() if name.startswith(f"{folder}/")}
            for texts in (self.files, self.cases)
        )
        return PackSource(self.folder / folder, files, cases)
