"""The SDK's server, with Foresign's handlers. Every transport serves this."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from foresign import __version__
from foresign.app.services import Services
from foresign.model.advice import explain_refusal
from foresign.model.call import Call, Channel
from foresign.model.decision import Cause, Decision
from foresign.model.principal import Caller
from foresign.model.text import JsonObject
from foresign.server.channel import ClientChannel, Context, Peer
from foresign.server.input_required import InputRounds, Work
from foresign.server.list_changes import Changes
from foresign.server.refusals import DECISION_META
from foresign.server.resources_prompts import ResourcesAndPrompts
from foresign.server.retired_errors import in_modern_terms
from foresign.server.tools import Tools

INSTRUCTIONS = (
    "Every call here is judged by the organisation's policy and logged before it runs."
    " A refusal says why and what to do next: follow it, and do not look for a way around it."
)
COMPLETE = {"resultType": "complete"}
# What a caller is shown depends on who it is and on a policy that can change.
UNCACHED = {**COMPLETE, "ttlMs": 0, "cacheScope": "private"}
GOVERNED = ("tools/call", "resources/read", "prompts/get")
MAX_LISTENED = 100

_verbatim: ContextVar[JsonObject | None] = ContextVar("verbatim", default=None)


class Transport(Protocol):
    """What only the transport knows about a request."""

    def caller_of(self, context: Context) -> Caller: ...

    def peer_of(self, context: Context) -> Peer: ...

    def arguments_of(self, context: Context) -> JsonObject:
        """A tool call's, as `parse_request` read them. The SDK's own parser rounds numbers."""


class ForesignServer(Server[Any]):
    def __init__(self, services: Services, transport: Transport) -> None:
        super().__init__(
            "foresign",
            title="Foresign",
            version=__version__,
            instructions=INSTRUCTIONS,
            get_tool_input_schema=self.schema_of,
        )
        self._services = services
        self._transport = transport
        self._caller_of = transport.caller_of
        self._tools = Tools(services)
        self._features = ResourcesAndPrompts(services)
        self.changes = Changes(services.registry)
        self._rounds = InputRounds()
        self._under_way = 0
        self.middleware[:] = [self._around]  # in place of the SDK's tracing, which nothing here collects

        page = types.PaginatedRequestParams
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._initialized)
        self.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, self._listen)
        self.add_request_handler("tools/list", page, partial(self._list, "tools", self._tools.definitions))
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        if services.config.upstreams:
            templates = partial(self._list, "resourceTemplates", self._features.templates)
            self.add_request_handler("resources/list", page, partial(self._list, "resources", self._features.resources))
            self.add_request_handler("resources/templates/list", page, templates)
            self.add_request_handler("resources/read", types.ReadResourceRequestParams, self._read_resource)
            self.add_request_handler("resources/subscribe", types.SubscribeRequestParams, self._subscribe)
            self.add_request_handler("resources/unsubscribe", types.UnsubscribeRequestParams, self._unsubscribe)
            self.add_request_handler("prompts/list", page, partial(self._list, "prompts", self._features.prompts))
            self.add_request_handler("prompts/get", types.GetPromptRequestParams, self._get_prompt)
            self.add_request_handler("completion/complete", types.CompleteRequestParams, self._complete)
            self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._set_level)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(True, True, True))

    def end_streams(self) -> None:
        self.changes.listen.close()

    async def drain(self) -> None:
        """Take no new call, and give those under way their time to finish."""
        self._services.draining.set()
        deadline = time.monotonic() + self._services.config.drain
        while self._under_way and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    async def close(self) -> None:
        await self._rounds.close()

    async def _around(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        _verbatim.set(None)
        try:
            shaped = await call_next(ctx)
        except ValidationError as error:
            if ctx.method not in GOVERNED:
                raise
            raise await self._malformed(ctx, error) from None
        if ctx.method in ("initialize", "server/discover") and isinstance(shaped, dict):
            return {**shaped, "instructions": await self._instructions(self._caller_of(ctx))}
        # The SDK has validated the result, and dropped the fields that it does not know. They are the upstream's.
        verbatim = _verbatim.get()
        return {**shaped, **verbatim} if verbatim and isinstance(shaped, dict) else shaped

    async def _instructions(self, caller: Caller) -> str:
        parts = [INSTRUCTIONS]
        for server, text in await self._services.visibility.instructions_for(caller.principal):
            naming = f", whose tools' names start with {server.name}__ here" if server.prefixed else ""
            parts.append(f"From the server {server.name}{naming}:\n{text}")
        return "\n\n".join(parts)

    async def _malformed(self, context: Context, error: ValidationError) -> MCPError:
        first = error.errors()[0]
        reason = f"the request is malformed at {'.'.join(map(str, first['loc'][:2]))}: {first['msg']}"
        call = Call(self._caller_of(context), "", {})
        await self._services.gate.refuse(call, Decision.refusal(Cause.INVALID_ARGUMENTS, reason))
        return MCPError(types.INVALID_PARAMS, reason)

    async def _list(self, key: str, entries_for: Callable[[Caller], Any], context: Context, _params: Any) -> JsonObject:
        entries = await entries_for(self._caller_of(context))
        if key == "tools" and context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            entries = list(map(_for_handshake_era, entries))
        _verbatim.set({key: entries})
        return {**UNCACHED, key: []}  # each entry was validated when its upstream listed it

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> JsonObject:
        return await self._govern(
            context, partial(self._tools.call, params.name, self._transport.arguments_of(context))
        )

    async def _read_resource(self, context: Context, params: types.ReadResourceRequestParams) -> JsonObject:
        return await self._govern(context, partial(self._features.about_resource, context.method, params.uri), UNCACHED)

    async def _get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> JsonObject:
        return await self._govern(context, partial(self._features.get_prompt, params.name, params.arguments))

    async def _complete(self, context: Context, params: types.CompleteRequestParams) -> JsonObject:
        given = params.model_dump(by_alias=True, include={"ref", "argument", "context"}, exclude_none=True)
        return {**COMPLETE, **await self._features.complete(given, self._caller_of(context), Channel())}

    async def _govern(
        self, context: Context, handle: Callable[..., Any], envelope: Mapping[str, Any] = COMPLETE
    ) -> JsonObject:
        caller = self._caller_of(context)
        work: Work = partial(self._counted, handle, caller)
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            # Without a session, two requests over HTTP may come from two clients that share a principal.
            result = await self._rounds.run(
                context, caller, caller.scope if context.request is None else object(), partial(in_modern_terms, work)
            )
            if result.get("resultType") == "input_required":
                return result
        else:
            result = await work(channel := ClientChannel(context, self._transport.peer_of(context), caller.scope))
            await channel.drain()
            if not isinstance(result.get("structuredContent", {}), dict):  # only 2026-07-28 allows other values
                result = {name: value for name, value in result.items() if name != "structuredContent"}
        _verbatim.set({name: value for name, value in result.items() if name != "_meta"})
        return {**envelope, **result}

    async def _counted(self, handle: Callable[..., Any], caller: Caller, channel: Channel) -> JsonObject:
        if self._services.draining.is_set():
            ruling = self._services.gate.turn_away(caller, "Foresign is shutting down").ruling
            raise MCPError(types.INTERNAL_ERROR, explain_refusal(ruling), {DECISION_META: ruling.as_json()})
        self._under_way += 1
        try:
            result: JsonObject = await handle(caller, channel)
            return result
        finally:
            self._under_way -= 1

    async def _subscribe(self, context: Context, params: types.SubscribeRequestParams) -> None:
        await self._features.about_resource(context.method, params.uri, self._caller_of(context), Channel())
        self._transport.peer_of(context).watched.add(params.uri)

    async def _unsubscribe(self, context: Context, params: types.UnsubscribeRequestParams) -> None:
        self._transport.peer_of(context).watched.discard(params.uri)

    async def _listen(self, context: Context, params: types.SubscriptionsListenRequestParams) -> HandlerResult:
        allowed, wanted = [], params.notifications.resource_subscriptions or []
        if len(wanted) > MAX_LISTENED:
            raise MCPError(types.INVALID_PARAMS, f"one request may listen to at most {MAX_LISTENED} resources")
        for uri in wanted:
            with suppress(MCPError):
                await self._features.about_resource("resources/subscribe", uri, self._caller_of(context), Channel())
                allowed.append(uri)
        params.notifications.resource_subscriptions = allowed or None
        return await self.changes.listen(context, params)

    async def _set_level(self, context: Context, params: types.SetLevelRequestParams) -> None:
        self._transport.peer_of(context).log_level = params.level

    async def _initialized(self, context: Context, _params: types.NotificationParams) -> None:
        peer = self._transport.peer_of(context)
        peer.offers_in(context)
        peer.session = context.session
        self.changes.peers.add(peer)

    def schema_of(self, name: str) -> JsonObject | None:
        binding = self._services.registry.by_tool_name.get(name)
        return binding.capability.input_schema if binding else None


def _for_handshake_era(tool: JsonObject) -> JsonObject:
    """Before 2026-07-28 an output schema had to describe an object, and a client would refuse the whole list."""
    if "outputSchema" not in tool or (tool["outputSchema"] or {}).get("type") == "object":
        return tool
    return {name: value for name, value in tool.items() if name != "outputSchema"}
