"""The names under which capabilities appear as MCP tools."""

import re
from hashlib import sha256

from foresign.model.capability import Capability

MAX_TOOL_NAME = 64
FRONT_PREFIX = "chaoscore_"


def tool_name(capability: Capability, *, prefixed: bool) -> str:
    """A name that every desktop client accepts, and that depends on nothing but the capability."""
    wanted = f"{capability.server}__{capability.tool}" if prefixed else capability.tool
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    if safe == wanted and len(safe) <= MAX_TOOL_NAME:
        return safe
    suffix = "_" + sha256(capability.name.encode()).hexdigest()[:8]
    return safe[: MAX_TOOL_NAME - len(suffix)] + suffix
