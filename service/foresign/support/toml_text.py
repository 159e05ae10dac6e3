"""Changing a TOML file that a person wrote, so that its comments and its layout stay."""

import tomllib
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError


def updated_toml(text: str, wanted: dict[str, Any]) -> str:
    """The text, changed only where it differs from `wanted`."""
    # tomlkit may refuse an array of tables that another table interrupts, or drop an edit to it.
    with suppress(TOMLKitError, tomllib.TOMLDecodeError):
        document = tomlkit.parse(text)
        _update_table(document, document.unwrap(), wanted)
        if tomllib.loads(edited := document.as_string()) == wanted:
            return edited
    return tomlkit.dumps(wanted)  # values matter more than comments


def _update_table(table: Any, found: dict[str, Any], wanted: dict[str, Any]) -> None:
    for key in found.keys() - wanted.keys():
        del table[key]
    for key, value in wanted.items():
        if (old := found.get(key)) == value:
            continue
        if isinstance(old, dict) and isinstance(value, dict):
            _update_table(table[key], old, value)
        elif isinstance(old, list) and isinstance(value, list):
            _update_array(table[key], old, value)
        else:
            table[key] = value


def _update_array(array: Any, found: list[Any], wanted: list[Any]) -> None:
    """The items that are wanted, in their present order, stay. The rest go at the end."""
    position = 0
    for item in found:
        if wanted[position : position + 1] == [item]:
            position += 1
        else:
            del array[position]
    array.extend(wanted[position:])
