"""Shorthand for writing definitions."""

from collections.abc import Iterable

from foresign.model.text import JsonObject

TEXT: JsonObject = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def closed_object(properties: JsonObject, required: Iterable[str] = ()) -> JsonObject:
    """It takes no member that it does not name."""
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def tool_definition(name: str, description: str, properties: JsonObject, required: Iterable[str] = ()) -> JsonObject:
    return {"name": name, "description": description, "inputSchema": closed_object(properties, required)}
