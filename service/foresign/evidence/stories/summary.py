"""A call's arguments in a line or a cell. Each value is shortened by itself, so a long memo hides no payee."""

from itertools import chain, islice
from typing import Any

from foresign.evidence.stories.story import Story
from foresign.model.text import leaves, plural, shorten, to_json
from foresign.store.records import Entry

MAX_VALUES = 30


def values_of(story: Story, width: int) -> list[tuple[str, str]]:
    """Each by the name of the member that holds it. Short values come first."""
    arguments: Any = story.detail("arguments")
    if requested := story.detail("requested"):
        arguments = {"(name)": requested, **(arguments or {})}
    if arguments is None:
        return [("", "(no longer stored)" if story.lacks_details else "(not recorded)")]
    values = _leading_values_first(arguments)
    found = [(name, value if isinstance(value, str) else to_json(value)) for name, value in values]
    shown = [(shorten(name, 60), shorten(text, width)) for name, text in found[:MAX_VALUES]]
    rest = [("", f"(and {plural(len(found) - MAX_VALUES, 'more value')})")] if len(found) > MAX_VALUES else []
    return sorted(shown, key=lambda pair: len(pair[1]) >= width) + rest


def line_of(story: Story, width: int = 80) -> str:
    values = values_of(story, width)
    if len(values) == 1:
        return values[0][1]
    return shorten("  ".join(f"{name}={text}" if name else text for name, text in values), 2 * width)


def error_of(outcome: Entry) -> str:
    return shorten(" ".join(str(value) for name, value in leaves(outcome.detail("result")) if name == "text"), 300)


def _leading_values_first(arguments: dict[str, Any]) -> list[tuple[str, Any]]:
    """The first values of every argument before the rest of any."""
    by_argument = [leaves(value, name) for name, value in arguments.items()]
    leading = [leaf for values in by_argument for leaf in islice(values, 3)]
    return [*leading, *chain(*by_argument)]
