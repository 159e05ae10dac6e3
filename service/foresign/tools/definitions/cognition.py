"""The tools that ask a language model."""

from typing import get_args

from foresign.config import Effort
from foresign.model.capability import Capability
from foresign.tools.definitions.schemas import TEXT, tool_definition

EFFORT = {"type": "string", "enum": list(get_args(Effort)), "description": "Overrides the configured effort."}
CONTEXT = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"source": TEXT, "content": TEXT},
        "required": ["source", "content"],
    },
}
OBJECTIVE = {"objective": {"type": "string", "minLength": 1}, "context": CONTEXT, "reasoning_effort": EFFORT}
GENERATION = {
    "prompt": {"type": "string", "minLength": 1},
    "instructions": {"type": "string", "description": "How to answer: a role, a tone, a format."},
    "reasoning_effort": EFFORT,
}
COGNITION_CAPABILITIES = [
    Capability("cognition", name, tool_definition(name, about, takes, list(takes)[:1]), frozenset({"cognition"}))
    for name, about, takes in (
        ("generate_text", "Have the configured model write text. The output is that text.", GENERATION),
        ("reason", "Have the configured model analyse an objective.", OBJECTIVE),
        ("plan", "Have the configured model draft steps, without storing or running them.", OBJECTIVE),
    )
]
