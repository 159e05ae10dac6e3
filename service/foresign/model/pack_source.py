"""A pack's text: what its digest covers and what the log keeps."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from foresign.model.text import digest_of

FACTS_FILE = "facts.toml"


@dataclass(frozen=True)
class PackSource:
    folder: Path
    files: Mapping[str, str]
    """Text by path within the folder."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.files)

    def ending_in(self, suffix: str) -> dict[str, str]:
        return {name: text for name, text in self.files.items() if name.lower().endswith(suffix)}

    @cached_property
    def real_paths(self) -> list[Path]:
        """Where the files really are, which symlinks can put outside the folder."""
        return [Path(os.path.realpath(self.folder / name)) for name in self.files]
