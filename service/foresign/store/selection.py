"""Which records a reader wants."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from sqlalchemy import ColumnElement

from foresign.errors import ForesignError, did_you_mean
from foresign.model.decision import Effect
from foresign.model.text import shorten
from foresign.model.times import parse_moment, stamp
from foresign.store.log import RECORD

Conditions = list[ColumnElement[bool]]


@dataclass(frozen=True)
class Selection:
    since: str | None = None
    until: str | None = None
    """The first moment that is left out."""
    principal: str | None = None
    capability: str | None = None
    """In either name, `*` stands for anything."""
    decision: str | None = None

    @classmethod
    def parse(cls, now: datetime, **typed: str | None) -> Self:
        given = {name: text.strip() for name, text in typed.items() if text and text.strip()}
        for name, text in given.items():
            if not text.isprintable():
                raise ForesignError(f"{name}: {shorten(text)!r} has an unprintable character")
            if name == "decision":
                given[name] = text.lower()
                if text.lower() not in list(Effect):
                    advice = did_you_mean(text, map(str, Effect)) or f"choose one of {', '.join(Effect)}"
                    raise ForesignError(f"decision: there is no decision {shorten(text)!r}", advice=advice)
            elif name == "capability" and "." not in text:  # as an MCP client shows it
                given[name] = text.replace("__", ".", 1)
            elif name in ("since", "until"):
                try:
                    given[name] = stamp(parse_moment(text, now))
                except ValueError as error:
                    raise ForesignError(f"{name}: {error}") from None
        if given.get("since", "") >= given.get("until", "~"):
            raise ForesignError("the period ends before it starts")
        return cls(**given)

    def as_json(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value}

    def in_period(self, time: ColumnElement[str]) -> Conditions:
        return [*([time >= self.since] if self.since else []), *([time < self.until] if self.until else [])]

    @property
    def conditions(self) -> Conditions:
        names = {RECORD.c.principal: self.principal, RECORD.c.capability: self.capability}
        named = [is_named(column, name) for column, name in names.items() if name]
        decided = [RECORD.c.decision == self.decision] if self.decision else []
        return [*self.in_period(RECORD.c.time), *named, *decided]


def is_named(column: ColumnElement[str], name: str) -> ColumnElement[bool]:
    if "*" not in name:
        return column == name
    return column.like(re.sub(r"[%_!]", r"!\g<0>", name).replace("*", "%"), escape="!")
