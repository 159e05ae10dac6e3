"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

from foresign.errors import FileError


@dataclass(frozen=True)
class Finding:
    file: str
    line: int | None
    message: str
    advice: str | None = None
    rule: str | None = None
    severity: Literal["error", "warning"] = "error"

    @classmethod
    def of(cls, error: FileError) -> "Finding":
        return cls(error.file, error.line, error.problem, error.advice)

    def __str__(self) -> str:
        place, rule = f"{self.file}:{self.line}" if self.line else self.file, f"rule {self.rule}: " if self.rule else ""
        return f"{place}: {self.severity}: {rule}{self.message}" + (f"; {self.advice}" if self.advice else "")
