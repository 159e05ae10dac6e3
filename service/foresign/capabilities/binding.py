"""A capability joined to the code that performs it."""

from collections.abc import Awaitable, Callable, Iterable

from foresign.capabilities.schema import Schema
from foresign.model.call import Call, Channel
from foresign.model.capability import Capability
from foresign.model.text import JsonObject

Handler = Callable[[Call, Channel], Awaitable[JsonObject]]
"""Returns an MCP result, or raises `HandlerError`."""


class Binding:
    """The handler is private. `invoke` is the only way to it, and only the gate may import that."""

    def __init__(self, capability: Capability, handler: Handler) -> None:
        self.capability = capability
        self.schema = Schema(capability.input_schema)
        self._handler = handler


def tool_definition(name: str, description: str, properties: JsonObject, required: Iterable[str] = ()) -> JsonObject:
    """A built-in's definition. It takes no argument that it does not name."""
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return {"name": name, "description": description, "inputSchema": schema}
