"""Arguments that are declared secret, by the pack or by the tool's schema. A name alone never makes one."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from foresign.errors import ArgumentError
from foresign.model.arguments import json_within
from foresign.model.references import LITERAL
from foresign.model.shape import Shape
from foresign.model.text import JsonObject, digest_of, leaves, to_json

HIDDEN = "(hidden)"
SCHEMA_WORDS = ("writeOnly", "password")
# A shorter secret is looked for only as a whole word, or it would be found in every text.
LONG = 6
# A secret is looked for piece by piece, so that neither its length nor the number of secrets slows the search.
PIECE = 32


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
        if value in self._search.whole:
            return HIDDEN
        return self._search.blank(value) if isinstance(value, str) else value

    @cached_property
    def _search(self) -> "_Search":
        return _Search(self.values)


class _Search:
    def __init__(self, secrets: Collection[Any]) -> None:
        self.whole = set(secrets)
        texts = map(str, self.whole)
        spellings = {_lower(spelling) for text in texts for spelling in (text, to_json(text)[1:-1], repr(text)[1:-1])}
        self._words = {spelling for spelling in spellings if len(spelling) < LONG}
        long = spellings - self._words
        self._pieces = {text[start : start + PIECE] for text in long for start in range(0, len(text) - PIECE, PIECE)}
        self._pieces |= {text[-PIECE:] for text in long}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for piece in self._pieces:
            self._lengths[piece[:LONG]].add(len(piece))

    def blank(self, text: str) -> str:
        parts: list[str] = []
        done = 0
        for start, end in self._finds(_lower(text)):
            if start > done or not parts:
                parts += text[done:start], HIDDEN
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _finds(self, text: str) -> Iterator[tuple[int, int]]:
        for start in range(len(text)):
            if lengths := self._lengths.get(text[start : start + LONG]):
                ends = [start + length for length in lengths if text[start : start + length] in self._pieces]
                if end := max(ends, default=0):
                    yield start, self._past_cut(text, end, PIECE if end - start == PIECE else 0)
                elif (end := self._past_cut(text, start, max(lengths))) > start:
                    yield start, end
            if self._words and not _is_word(text[start - 1 : start]):
                for end in range(start + 1, start + LONG):
                    if text[start:end] in self._words and not _is_word(text[end : end + 1]):
                        yield start, end

    @staticmethod
    def _past_cut(text: str, position: int, distance: int) -> int:
        """A message that was shortened may end in the middle of a piece."""
        return max(position, text.find("…", position, position + distance + 1) + 1)


def _lower(text: str) -> str:
    """With every character in its place, and whatever its neighbours."""
    return text.replace("İ", "i").lower().replace("ς", "\u03c3")


def _is_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def hide(
    arguments: JsonObject, names: Collection[str], shapes: list[Shape], keyed_hash: Callable[[str], str]
) -> Hidden | None:
    """None if the call has no secret. One that is in the wrong case, the wrong place or JSON text is found too."""
    secrets: list[Any] = []
    anywhere = {name.casefold() for name in names}
    if_undeclared = {name.casefold() for shape in shapes for name in secret_names_in(shape.schemas)}

    def hide_in(value: Any, shapes: list[Shape], *, is_named: bool = False) -> Any:
        if value is not None and value is not arguments and (is_named or any(map(_is_secret, shapes))):
            secrets.append(value)
            return stand_in(value)
        if isinstance(value, dict):
            return {name: hide_in_member(name, member, shapes) for name, member in value.items()}
        if isinstance(value, list):
            return [hide_in(item, [shape.item(position) for shape in shapes]) for position, item in enumerate(value)]
        # Where the schema wants text, as for a command, an approver must see all of it.
        if isinstance(value, str) and not any(shape.types and shape.types <= {"string", "null"} for shape in shapes):
            for embedded in json_within(value):
                if (shown := hide_in(embedded, shapes)) != embedded:
                    json.loads(value, object_pairs_hook=_refuse_repeats)  # or what is shown would leave some out
                    return to_json(shown)
        return value

    def hide_in_member(name: str, member: Any, shapes: list[Shape]) -> Any:
        folded = name.casefold()
        is_stray = folded in if_undeclared and not any(name in shape.property_names for shape in shapes)
        spellings = [
            (shape, spelling) for shape in shapes for spelling in {name, shape.names_by_fold.get(folded, name)}
        ]
        inner = shapes if name == LITERAL else [shape.member(spelling) for shape, spelling in spellings]
        return hide_in(member, inner, is_named=is_stray or folded in anywhere)

    def stand_in(value: Any) -> str:
        return f"(hidden, keyed hash {keyed_hash(digest_of(value))[:32]})"

    shown = hide_in(arguments, shapes)
    values = tuple(leaf for _, leaf in leaves(secrets) if leaf != "" and not isinstance(leaf, bool))
    return Hidden(shown, values) if secrets else None


def _refuse_repeats(members: list[tuple[str, Any]]) -> None:
    if len({name for name, _ in members}) < len(members):
        raise ArgumentError("an argument holds JSON text with a secret and a repeated key")


def secret_names_in(schema: Any, root: Any = None) -> Iterator[str]:
    """The names that a schema, or a list of them, declares secret at any depth."""
    if isinstance(schema, dict):
        root = root or schema
        if isinstance(properties := schema.get("properties"), dict):
            yield from (name for name, schema in properties.items() if _is_secret(Shape(root, [schema])))
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from secret_names_in(part, root)


def _is_secret(shape: Shape) -> bool:
    return any(schema.get("writeOnly") is True or schema.get("format") == "password" for schema in shape.schemas)
