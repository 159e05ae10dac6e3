"""Messages that could stall other calls, go unanswered, or leave a call behind."""

import asyncio
import json

from mcp.server.connection import Connection
from mcp.shared.exceptions import MCPError
from mcp.shared.transport_context import TransportContext

from foresign.model.principal import Caller, Principal
from foresign.server.channel import McpRequest, Peer
from foresign.server.input_required import InputRounds
from foresign.support.jsonrpc.messages import Inbound, encode, failure_message
from foresign.support.jsonrpc.requests import Batch, parse_request


def test_a_batch_leaves_no_parsing_for_the_event_loop():
    messages = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in range(3)]
    assert parse_request(json.dumps(messages).encode(), 1024) == Batch(messages)


def test_an_error_with_half_a_character_in_a_key_is_still_answered():
    error = {"code": 5, "message": "no", "data": {"cut \ud83d": None}}
    assert json.loads(encode(failure_message(1, MCPError(**error)))) == {"jsonrpc": "2.0", "id": 1, "error": error}


class NotReading:
    def __init__(self):
        self.is_behind = asyncio.Event()

    async def notify(self, method, params):
        self.is_behind.set()
        await asyncio.Event().wait()


async def test_a_client_that_leaves_before_it_gets_a_question_ends_the_call():
    client, calls = NotReading(), []

    async def work(channel):
        calls.append(asyncio.current_task())
        await channel.progress(1, None, None)
        return await channel.ask({})

    params = {"name": "up__a", "_meta": {"progressToken": 1}}
    inbound = Inbound(client, TransportContext(kind="streamable-http", can_send_request=False), 1, params)
    peer = Peer(Connection.from_envelope("2026-07-28", None, None))
    request = McpRequest(Caller(Principal("bot"), "principal:bot", "http"), peer, inbound, "tools/call", params)
    answering = asyncio.create_task(InputRounds().run(request, work))
    await client.is_behind.wait()
    await asyncio.sleep(0)  # it takes the question, and waits for the notification to go first
    answering.cancel()
    await asyncio.wait([answering])
    assert calls[0].cancelling()
