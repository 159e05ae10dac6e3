"""The tools that read and write text files under one root."""

import os
from pathlib import Path

from foresign.model.capability import Capability, PathContext
from foresign.model.text import JsonObject
from foresign.tools.definitions.schemas import tool_definition

PATH = {"type": "string", "minLength": 1, "maxLength": 4096, "description": "A path relative to the workspace's root."}
CONTENT = {"type": "string", "description": "The file's whole new text."}
TOOLS: list[tuple[str, str, str, JsonObject]] = [
    ("read_file", "read", "Read a UTF-8 text file in the workspace.", {"path": PATH}),
    ("list_files", "read", "List a workspace folder, by default the root.", {"path": PATH}),
    (
        "write_file",
        "write",
        "Create or replace a text file in the workspace, with any folders above it.",
        {"path": PATH, "content": CONTENT},
    ),
    ("delete_file", "destructive", "Delete one file in the workspace.", {"path": PATH}),
]


def workspace_capabilities(root: Path) -> list[Capability]:
    paths = PathContext((os.path.realpath(root),), local=True)
    capabilities = []
    for name, tag, description, arguments in TOOLS:
        definition = tool_definition(name, description, arguments, () if name == "list_files" else arguments)
        definition["annotations"] = {"readOnlyHint": tag == "read", "openWorldHint": False}
        capabilities.append(Capability("workspace", name, definition, frozenset({tag}), paths))
    return capabilities
