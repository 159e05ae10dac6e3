"""The names under which capabilities appear as MCP tools."""

import re
from hashlib import sha256

MAX_TOOL_NAME = 64
PLAN_TOOL_PREFIX = "chaoscore_"


def exposed_name(server: str, own_name: str, *, prefixed: bool) -> str:
    """A name that every desktop client accepts, and that depends on no other server or tool."""
    wanted = f"{server}__{own_name}" if prefixed else own_name
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    if safe == wanted and len(safe) <= MAX_TOOL_NAME:
        return safe
    suffix = "_" + sha256(f"{server}.{own_name}".encode(errors="replace")).hexdigest()[:8]
    return safe[: MAX_TOOL_NAME - len(suffix)] + suffix
