"""MCP requests other than tool calls. Whatever carries a caller's data to an upstream is a capability."""

from collections.abc import Collection

from foresign.model.capability import Capability, Kind, PathContext
from foresign.model.text import JsonObject
from foresign.tools.definitions.schemas import TEXT, tool_definition

NOWHERE = PathContext()
OBJECT = {"type": "object"}
METHODS: dict[str, tuple[str, JsonObject, list[str]]] = {
    "resources/read": ("resources", {"uri": TEXT}, ["uri"]),
    "resources/subscribe": ("resources", {"uri": TEXT}, ["uri"]),
    "prompts/get": ("prompts", {"name": TEXT, "arguments": {**OBJECT, "additionalProperties": TEXT}}, ["name"]),
    "completion/complete": ("completions", {"ref": OBJECT, "argument": OBJECT, "context": OBJECT}, ["ref", "argument"]),
}


def methods_of(server: str, features: Collection[str] | None = None, where: PathContext = NOWHERE) -> list[Capability]:
    """With no features given, all of them."""
    return [
        Capability(
            server,
            name,
            tool_definition(name, f"The MCP request {name}.", takes, required),
            paths=where,
            kind=Kind.METHOD,
        )
        for name, (feature, takes, required) in METHODS.items()
        if features is None or feature in features
    ]
