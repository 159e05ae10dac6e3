"""Reading what an upstream offers. One faulty entry costs only itself."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from mcp_types.version import LATEST_MODERN_VERSION
from pydantic import BaseModel, ValidationError

from foresign.capabilities.binding import Binding, Handler
from foresign.capabilities.methods import METHODS, methods_of
from foresign.capabilities.registry import Offer
from foresign.capabilities.upstream.session import Session
from foresign.errors import HandlerError
from foresign.model.capability import Capability, Kind, PathContext
from foresign.model.text import JsonObject, shorten

MAX_NAME = 200


async def read_offer(
    session: Session, server: str, where: PathContext, handler_for: Callable[[Capability], Handler]
) -> Offer:
    offer = Offer()
    bindings: dict[str, Binding] = {}
    for definition in await session.list_all("tools/list", "tools") if "tools" in session.offers else []:
        name = shorten(str(definition.get("name") if isinstance(definition, dict) else None), MAX_NAME)
        try:
            _check_tool(definition, name, taken=name in bindings or name in METHODS)
            capability = Capability(server, name, definition, paths=where, kind=Kind.UPSTREAM_TOOL)
            bindings[name] = Binding(capability, handler_for(capability))
        except ValueError as error:
            offer.rejected[ascii(name)[1:-1]] = str(error)
    bindings |= {it.tool: Binding(it, handler_for(it)) for it in methods_of(server, session.offers, where)}
    offer.bindings = list(bindings.values())
    offer.prompts = await _entries(session, "prompts/list", "prompts", types.Prompt)
    offer.resources = await _entries(session, "resources/list", "resources", types.Resource)
    offer.templates = await _entries(session, "resources/templates/list", "resourceTemplates", types.ResourceTemplate)
    return offer


def _check_tool(definition: Any, name: str, *, taken: bool) -> None:
    """A client may drop the whole list over one tool that it cannot parse."""
    try:
        listing = {"tools": [definition], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        validate_server_result("tools/list", LATEST_MODERN_VERSION, listing)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"its definition is malformed at {'.'.join(map(str, first['loc'][2:]))}") from None
    if name != definition["name"] or not name or not name.isprintable():
        raise ValueError("its name is empty, unprintable or too long")
    if taken:
        raise ValueError("its name is already taken")
    if problem := find_invalid_x_mcp_header(definition["inputSchema"]):
        raise ValueError(shorten(problem))


async def _entries(session: Session, method: str, key: str, kind: type[BaseModel]) -> list[JsonObject]:
    if method.partition("/")[0] not in session.offers:
        return []
    try:
        listed = await session.list_all(method, key)
    except ConnectionClosedError:
        raise
    except (MCPError, HandlerError):
        return []  # many servers declare a feature and implement only part of it
    valid = []
    for entry in listed:
        with suppress(ValidationError):
            kind.model_validate(entry, by_name=False)
            valid.append(entry)
    return valid
