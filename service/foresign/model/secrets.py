"""Arguments that are declared secret, by the pack or by the tool's schema. A name alone never makes one."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from foresign.model.references import LITERAL
from foresign.model.shape import Shape
from foresign.model.text import JsonObject, digest_of, leaves, to_json

HIDDEN = "(hidden)"
SCHEMA_WORDS = ("writeOnly", "password")
# A shorter secret is looked for only as a whole word, or it would be found in every text.
LONG = 6


@dataclass(frozen=True)
class Hidden:
    arguments: JsonObject
    """With a keyed hash in place of each secret."""
    values: tuple[Any, ...]

    def scrub(self, value: Any) -> Any:
        """Take the secrets out of something that may repeat them, such as a result or a rule's reason."""
        if isinstance(value, dict):
            return {self.scrub(name): self.scrub(member) for name, member in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub(item) for item in value]
        if isinstance(value, bool | None):
            return value
        if value in self.values:
            return HIDDEN
        return self._pattern.sub(HIDDEN, value) if isinstance(value, str) else value

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        spellings = {it for text in map(str, self.values) for it in (text, to_json(text)[1:-1], repr(text)[1:-1])}
        longest_first = sorted(spellings, key=len, reverse=True)
        whole = [re.escape(it) if len(it) >= LONG else rf"(?<!\w){re.escape(it)}(?!\w)" for it in longest_first]
        cut_short = [rf"{re.escape(it[:LONG])}[^…]{{0,{len(it)}}}…" for it in longest_first if len(it) > LONG]
        return re.compile("|".join(whole + cut_short) or "(?!)", re.IGNORECASE)


def hide(
    arguments: JsonObject, names: Collection[str], shapes: list[Shape], keyed_hash: Callable[[str], str]
) -> Hidden | None:
    """None if the call has no secret."""
    secrets = []

    def visit(value: Any, shapes: list[Shape], *, is_named: bool = False) -> Any:
        if value is not None and value is not arguments and (is_named or any(map(_is_secret, shapes))):
            secrets.append(value)
            return f"(hidden, keyed hash {keyed_hash(digest_of(value))[:32]})"
        if isinstance(value, dict):
            return {
                name: visit(
                    member, shapes if name == LITERAL else [it.member(name) for it in shapes], is_named=name in names
                )
                for name, member in value.items()
            }
        if isinstance(value, list):
            return [visit(item, [it.item(position) for it in shapes]) for position, item in enumerate(value)]
        return value

    shown = visit(arguments, shapes)
    values = tuple(leaf for _, leaf in leaves(secrets) if leaf != "" and not isinstance(leaf, bool))
    return Hidden(shown, values) if secrets else None


def _is_secret(shape: Shape) -> bool:
    return any(schema.get("writeOnly") is True or schema.get("format") == "password" for schema in shape.schemas)
