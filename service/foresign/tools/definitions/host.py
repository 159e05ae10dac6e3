"""A coding agent's own tools, as policies see them whatever the host."""

from foresign.model.capability import HOST, Capability, Kind
from foresign.model.text import JsonObject
from foresign.tools.definitions.schemas import TEXT, TEXTS


def _host(name: str, description: str, tags: str, properties: JsonObject, *required: str) -> Capability:
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": True}
    definition = {"name": name, "description": description, "inputSchema": schema}
    return Capability(HOST, name, definition, frozenset(tags.split()), kind=Kind.EXTERNAL)


HOST_CAPABILITIES = [
    _host("shell", "Run shell text", "", {"command": TEXT, "cwd": TEXT}, "command"),
    _host("read", "Read files", "read", {"paths": TEXTS}, "paths"),
    _host("search", "List or search files", "read", {"paths": TEXTS}, "paths"),
    _host("write", "Write files", "write", {"paths": TEXTS}, "paths"),
    _host("edit", "Edit files", "write", {"paths": TEXTS}, "paths"),
    _host("fetch", "Fetch or search the web", "outbound untrusted", {"urls": TEXTS}, "urls"),
    _host("internal", "Change only the agent's own state", "read", {"tool": TEXT, "arguments": {}}, "tool"),
    _host("other", "Any tool that is neither mapped nor declared", "", {"tool": TEXT, "arguments": {}}, "tool"),
]
