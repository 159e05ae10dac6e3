"""The handlers of an upstream's capabilities. A call that may have reached the upstream is never sent again."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp_types import SERVER_INFO_META_KEY
from mcp_types.methods import SERVER_RESULTS
from pydantic import TypeAdapter, ValidationError

from foresign.config import UpstreamConfig
from foresign.errors import HandlerError, OutcomeUnknownError, ProtocolError
from foresign.model.call import Call, Channel
from foresign.model.capability import Capability, Kind
from foresign.model.text import JsonObject
from foresign.support.jsonrpc.dispatcher import UnreadableReplyError
from foresign.tools.binding import Handler
from foresign.tools.registry import ServerState
from foresign.tools.upstream.attempt import Attempt
from foresign.tools.upstream.backchannel import Backchannel
from foresign.tools.upstream.failures import explain, needs_new_connection, status_of, was_turned_away
from foresign.tools.upstream.http import StatusError, TooLargeError
from foresign.tools.upstream.session import Session

MAX_WATCHED = 1000
OF_THE_HOP = (SERVER_INFO_META_KEY, "io.modelcontextprotocol/related-task", "foresign/decision")
FORGOTTEN = "it forgot its session"


class Forwarder:
    def __init__(self, state: ServerState, config: UpstreamConfig, on_watch: Callable[[], None]) -> None:
        self.session: Session | None = None
        self.backchannel = Backchannel()
        self.watched: set[str] = set()
        """The resources that some caller has subscribed to."""
        self._state = state
        self._config = config
        self._on_watch = on_watch

    def handler_for(self, capability: Capability) -> Handler:
        return partial(self._forward, capability)

    def lose(self, session: Session, problem: str) -> None:
        if self.session is session:
            self.session = None
            self._state.problem = problem
            self._state.connecting()
            session.wire.ended.set()

    async def _forward(self, capability: Capability, call: Call, channel: Channel) -> JsonObject:
        # A call is sent once, so what would turn it away is found out first.
        if (session := self.session) and session.may_have_lapsed and await session.is_forgotten():
            self.lose(session, FORGOTTEN)
            await self._state.reported()
        session, upstream = self.session, f"the upstream {self._state.name}"
        if session is None or not self._state.still_offers(capability):
            raise HandlerError(f"{upstream} is not connected or has changed this tool, so the call was not sent")
        suspicions, attempt = session.wire.session.suspicions, Attempt(channel, self._config)
        try:
            with self.backchannel.during(call, attempt):
                async with attempt.clock:
                    return await self._exchange(session, capability, call.arguments, attempt)
        except SessionNotFoundError:
            # The protocol reserves 404 for a request that was not read, but a server may forget after its work.
            if attempt.was_taken or await session.is_forgotten():
                self.lose(session, FORGOTTEN)
                raise OutcomeUnknownError(f"{upstream} forgot its session during the call") from None
            raise OutcomeUnknownError(f"{upstream} answered with HTTP 404") from None
        except (RequestTimeoutError, TimeoutError):
            session.in_doubt.set()
            raise OutcomeUnknownError(f"{upstream} did not answer within {attempt.limit(self._state.name)}") from None
        except ConnectionClosedError as error:
            cause = explain(error, self._state.name, self._config)
            if status_of(error) == 401 and session.wire.session.has_sign_in:  # it took the ping's token just now
                raise OutcomeUnknownError(f"{upstream} answered with HTTP 401, and its sign-in is renewed") from None
            if was_turned_away(error) and not attempt.was_taken:
                if needs_new_connection(error) and self.backchannel.is_idle:
                    self.lose(session, cause)
                raise HandlerError(f"{upstream} did not take the call: {cause}") from None
            if isinstance(error.__cause__, StatusError | TooLargeError):
                raise OutcomeUnknownError(f"{upstream} failed: {cause}") from None
            if session.wire.ended.is_set():
                self.lose(session, "it closed the connection")
            raise OutcomeUnknownError(f"{upstream} closed the connection during the call") from None
        except UnreadableReplyError as error:
            raise OutcomeUnknownError(f"{upstream} answered, but {error.message}") from None
        except ValidationError:
            raise OutcomeUnknownError(f"{upstream} answered with a malformed result") from None
        except MCPError as error:
            if session.wire.session.suspicions > suspicions:
                if await session.is_forgotten():
                    self.lose(session, FORGOTTEN)
                raise OutcomeUnknownError(f"{upstream} answered with HTTP 400, and spoke of its session") from None
            raise ProtocolError(error.code, *session.wire.session.as_sent([error.message, error.data])) from None
        finally:
            attempt.is_running = False

    async def _exchange(
        self, session: Session, capability: Capability, given: JsonObject, attempt: Attempt
    ) -> JsonObject:
        method, params = capability.tool, given
        if capability.kind is Kind.UPSTREAM_TOOL:
            method, params = "tools/call", {"name": capability.tool, "arguments": given}
        elif method == "resources/subscribe":
            return await self._watch(session, given["uri"])
        if capability.is_task:
            result = await session.run_task(params, attempt)
        else:
            result = await session.converse(method, params, attempt, capability.input_schema)
        if method == "tools/call":
            result.setdefault("content", [])
        _result_type(method, session.version).validate_python(result, by_name=False)
        return _without_envelope(result)

    async def _watch(self, session: Session, uri: str) -> JsonObject:
        if uri not in self.watched:
            if len(self.watched) >= MAX_WATCHED:
                raise HandlerError(f"the limit of {MAX_WATCHED} watched resources is reached")
            if not session.modern:
                await session.request("resources/subscribe", {"uri": uri})
            self.watched.add(uri)
            self._on_watch()
        return {}


@cache
def _result_type(method: str, version: str) -> TypeAdapter[Any]:
    """The SDK's `validate_server_result` would also make a copy of the whole result."""
    model: Any = SERVER_RESULTS[method, version]
    return TypeAdapter(model)


def _without_envelope(result: JsonObject) -> JsonObject:
    """Drop what describes the hop rather than the result, and anything that poses as Foresign's own word."""
    kept = {name: value for name, value in result.items() if name not in ("resultType", "ttlMs", "cacheScope", "_meta")}
    meta = result.get("_meta") or {}
    if meta := {key: value for key, value in meta.items() if key not in OF_THE_HOP}:
        kept["_meta"] = meta
    return kept
