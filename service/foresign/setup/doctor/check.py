"""One line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal, Self

from foresign.errors import ForesignError


@dataclass(frozen=True)
class Check:
    check: str
    status: Literal["ok", "note", "fail"]
    message: str
    advice: str | None = None

    @classmethod
    def from_error(cls, check: str, error: ForesignError, advice: str) -> Self:
        return cls(check, "fail", error.message, error.advice or advice)

    @classmethod
    def not_tried(cls, check: str, what: str) -> Self:
        return cls(check, "note", f"{what} was not tried, as a variable is not set")
