"""Reading what an upstream offers. One faulty entry costs only itself."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from mcp_types.version import LATEST_MODERN_VERSION
from pydantic import BaseModel, ValidationError

from foresign.config import UpstreamConfig
from foresign.errors import HandlerError
from foresign.model.capability import Capability, Kind
from foresign.model.definition import INSTRUCTIONS
from foresign.model.text import JsonObject, shorten
from foresign.support.variables import without_secrets
from foresign.tools.binding import Binding, Handler
from foresign.tools.methods import METHODS, methods_of
from foresign.tools.registry import Offer
from foresign.tools.upstream.session import Session
from foresign.tools.upstream.transports import path_context

MAX_NAME = 200


async def read_offer(
    session: Session, server: str, config: UpstreamConfig, handler_for: Callable[[Capability], Handler]
) -> Offer:
    offer, where = Offer(), path_context(config)

    def capability_of(definition: JsonObject) -> Capability:
        exemptions = (exemption.partition(":") for exemption in config.unpinned)
        unpinned = frozenset(field for tool, _, field in exemptions if fnmatchcase(definition["name"], tool))
        return Capability(
            server, definition["name"], definition, paths=where, kind=Kind.UPSTREAM_TOOL, unpinned=unpinned
        )

    if session.instructions:
        offer.instructions = capability_of({"name": INSTRUCTIONS, "description": without_secrets(session.instructions)})
    bindings: dict[str, Binding] = {}
    for definition in await session.list_all("tools/list", "tools") if "tools" in session.offers else []:
        name = shorten(str(definition.get("name") if isinstance(definition, dict) else None), MAX_NAME)
        try:
            _check_name(definition, name, taken=name in bindings or name in METHODS or name == INSTRUCTIONS)
            capability = capability_of(without_secrets(definition))
            _check_tool(capability, session)
            bindings[name] = _listable(Binding(capability, handler_for(capability)))
        except ValueError as error:
            offer.rejected[ascii(name)[1:-1]] = str(error)
        except RecursionError:
            offer.rejected[ascii(name)[1:-1]] = "its definition is nested too deeply"
    bindings |= {
        method.tool: Binding(method, handler_for(method)) for method in methods_of(server, session.offers, where)
    }
    offer.bindings = list(bindings.values())
    offer.prompts = await _entries(session, "prompts/list", "prompts", types.Prompt)
    offer.resources = await _entries(session, "resources/list", "resources", types.Resource)
    offer.templates = await _entries(session, "resources/templates/list", "resourceTemplates", types.ResourceTemplate)
    return offer


def _check_name(definition: Any, name: str, *, taken: bool) -> None:
    if not isinstance(definition, dict) or not isinstance(definition.get("name"), str):
        raise ValueError("its definition is malformed at name")
    if name != definition["name"] or not name or not name.isprintable():
        raise ValueError("its name is empty, unprintable or too long")
    if taken:
        raise ValueError("its name is already taken")


def _check_tool(capability: Capability, session: Session) -> None:
    if not isinstance(capability.input_schema, dict):
        raise ValueError("its definition is malformed at inputSchema")
    if problem := find_invalid_x_mcp_header(capability.input_schema):
        raise ValueError(shorten(problem))
    if capability.is_task and "tasks" not in session.offers:
        raise ValueError("it runs only as a task, and its server offers none")


def _listable(binding: Binding) -> Binding:
    """A client may drop the whole list over one tool that it cannot parse."""
    try:
        listing = {"tools": [binding.listed], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        validate_server_result("tools/list", LATEST_MODERN_VERSION, listing)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"its definition is malformed at {'.'.join(map(str, first['loc'][2:]))}") from None
    return binding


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
        with suppress(ValidationError, RecursionError):
            kind.model_validate(entry, by_name=False)
            valid.append(without_secrets(entry))
    return valid
