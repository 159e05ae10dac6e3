"""A capability joined to the code that performs it."""

from collections.abc import Awaitable, Callable
from functools import cached_property

from foresign.model.call import Call, Channel
from foresign.model.capability import Capability, Kind
from foresign.model.definition import plainest, tidy
from foresign.model.text import JsonObject
from foresign.tools.repairs import output_fault
from foresign.tools.schema import schema_of

Handler = Callable[[Call, Channel], Awaitable[JsonObject]]
"""Returns an MCP result, or raises `HandlerError`."""


class Binding:
    """The handler is private. `invoke` is the only way to it, and only the gate may import that."""

    def __init__(self, capability: Capability, handler: Handler) -> None:
        self.capability = capability
        self.schema = schema_of(capability)
        self._handler = handler

    @cached_property
    def output_fault(self) -> str | None:
        schema = tidy(self.capability.definition).get("outputSchema")
        return None if schema is None else output_fault(schema) if isinstance(schema, dict) else "it is not an object"

    @cached_property
    def listed(self) -> JsonObject:
        """The definition that clients are shown."""
        listed = tidy(self.capability.definition)
        if self.capability.kind is Kind.BUILT_IN:
            listed["inputSchema"] = plainest(listed["inputSchema"])
        if self.output_fault:
            del listed["outputSchema"]
        if self.capability.is_task:  # Foresign waits for the task, so to a client it is a plain call
            del listed["execution"]
        return listed
