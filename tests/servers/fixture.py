"""The server that the official MCP conformance suite expects: its fixed tools, resources and prompts.

It serves stdio, or with `--http PORT` or `--sse PORT` loopback. Every question to the client is asked in the way of
the era that the client speaks, so a gateway can be tested with a different era on each side.
"""

# The suite fixes the `test_` names; they are not pytest's.
# ruff: noqa: PT019

import argparse
import asyncio
import base64
import io
import json
import re
import struct
import warnings
import wave
import zlib
from dataclasses import dataclass

import uvicorn
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged
from mcp.shared.message import ServerMessageMetadata
from starlette.applications import Starlette
from starlette.routing import Mount, Route

NAME = "fixture"
FIRST_WITHOUT_HANDSHAKE = "2026-07-28"
QUESTIONS = {
    "elicitation/create": ("elicitation", types.ElicitRequest, types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageRequest, types.CreateMessageResult),
    "roots/list": ("roots", types.ListRootsRequest, types.ListRootsResult),
}
ROOTS = {"method": "roots/list", "params": {}}
TOOLS, PROMPTS = {}, {}
BUS = InMemorySubscriptionBus()


def one_pixel():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    chunks = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(b"\0\0"), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def silence():
    with wave.open(buffer := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return buffer.getvalue()


IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(one_pixel()).decode()}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(silence()).decode()}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "This is the content of the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Subscribe to this."},
}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri, words, mime_type="text/plain"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": mime_type, "text": words}}


def form(message, **fields):
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    required = [name for name, kind in fields.items() if isinstance(kind, str)]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(words):
    messages = [{"role": "user", "content": text(words)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def field(answer, name):
    return answer.get("content", {}).get(name)


def summary(answer):
    return f"action={answer['action']}, content={json.dumps(answer.get('content', {}))}"


class UnansweredError(Exception):
    """Ends a round. The handler runs again from its start when the client returns with the answers."""

    def __init__(self, questions):
        self.questions = questions


@dataclass
class ConsoleRequest:
    context: ServerRequestContext
    answers: dict

    @property
    def handshake(self):
        return self.context.protocol_version < FIRST_WITHOUT_HANDSHAKE

    def client_has(self, capability):
        return getattr(self.context.session.client_capabilities, capability, None) is not None

    def can_ask(self, question):
        return self.client_has(QUESTIONS[question["method"]][0])

    def require(self, *capabilities):
        if missing := {name: {} for name in capabilities if not self.client_has(name)}:
            message = f"the client does not offer {', '.join(missing)}"
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, {"requiredCapabilities": missing})

    async def ask(self, **questions):
        unanswered = {key: question for key, question in questions.items() if key not in self.answers}
        self.require(*(QUESTIONS[question["method"]][0] for question in unanswered.values()))
        if unanswered and not self.handshake:
            raise UnansweredError(unanswered)
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        for key, question in unanswered.items():
            _, request, result = QUESTIONS[question["method"]]
            answer = await self.context.session.send_request(request.model_validate(question), result, metadata=related)
            self.answers[key] = plain(answer)
        return [self.answers[key] for key in questions]


def offered(table):
    """Register a handler under its own name. Its docstring describes it, and its parameters are required strings."""

    def register(handler):
        table[handler.__name__] = handler
        return handler

    return register


tool, prompt = offered(TOOLS), offered(PROMPTS)


def parameters(handler):
    return handler.__code__.co_varnames[1 : handler.__code__.co_argcount]


@tool
async def test_simple_text(_):
    """Return text."""
    return [text("This is a simple text response for testing.")]


@tool
async def test_image_content(_):
    """Return an image."""
    return [IMAGE]


@tool
async def test_audio_content(_):
    """Return a sound."""
    return [AUDIO]


@tool
async def test_embedded_resource(_):
    """Return a resource."""
    return [embedded("test://embedded-resource", "This is an embedded resource content.")]


@tool
async def test_multiple_content_types(_):
    """Return text, an image and a resource."""
    return [text("Three kinds of content:"), IMAGE, embedded("test://mixed-content-resource", "{}", "application/json")]


@tool
async def test_error_handling(_):
    """Fail as a tool does, in its result."""
    return {"content": [text("This tool always fails.")], "isError": True}


@tool
async def test_tool_with_logging(exchange):
    """Log three messages."""
    for message in "Tool execution started", "Tool processing data", "Tool execution completed":
        await exchange.context.session.send_log_message("info", message, related_request_id=exchange.context.request_id)
        await asyncio.sleep(0.05)
    return [text("Logged.")]


TOOLS["test_logging_tool"] = test_tool_with_logging


@tool
async def test_tool_with_progress(exchange):
    """Report progress three times."""
    for done in 0, 50, 100:
        await exchange.context.session.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return [text("Done.")]


@tool
async def test_missing_capability(exchange):
    """Refuse a client that does not offer sampling."""
    exchange.require("sampling")
    return [text("The client offers sampling.")]


@tool
async def test_sampling(exchange, prompt):
    """Put a prompt to the client's model."""
    [answer] = await exchange.ask(reply=sample(prompt))
    return [text(f"LLM response: {field(answer, 'text')}")]


@tool
async def test_elicitation(exchange, message):
    """Ask the user for a name and an address."""
    [answer] = await exchange.ask(user=form(message, username="string", email="string"))
    return [text(f"User response: {summary(answer)}")]


@tool
async def test_elicitation_sep1034_defaults(exchange):
    """Show a form with a default of each type."""
    question = form(
        "Check these values.",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    [answer] = await exchange.ask(values=question)
    return [text(f"Elicitation completed: {summary(answer)}")]


@tool
async def test_elicitation_sep1330_enums(exchange):
    """Show a form with each kind of choice."""
    untitled = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    question = form(
        "Choose.",
        untitledSingle=untitled,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": untitled},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    [answer] = await exchange.ask(choices=question)
    return [text(f"Elicitation completed: {summary(answer)}")]


@tool
async def test_input_required_result_elicitation(exchange):
    """Greet the user by name."""
    [answer] = await exchange.ask(user_name=form("What is your name?", name="string"))
    return [text(f"Hello, {field(answer, 'name')}!")]


TOOLS["test_streaming_elicitation"] = test_input_required_result_elicitation


@tool
async def test_input_required_result_sampling(exchange):
    """Ask the client's model a fixed question."""
    [answer] = await exchange.ask(capital_question=sample("What is the capital of France?"))
    return [text(f"LLM response: {field(answer, 'text')}")]


@tool
async def test_input_required_result_list_roots(exchange):
    """List the client's roots."""
    [answer] = await exchange.ask(client_roots=ROOTS)
    return [text(f"Roots: {', '.join(root['uri'] for root in answer['roots'])}")]


@tool
async def test_input_required_result_request_state(exchange):
    """Ask for confirmation, and say whether the request's state came back."""
    await exchange.ask(confirm=form("Please confirm", ok="boolean"))
    kept = exchange.handshake or "requestState" in exchange.context.params
    return [text("state-ok" if kept else "state-lost")]


TOOLS["test_input_required_result_tampered_state"] = test_input_required_result_request_state


@tool
async def test_input_required_result_multiple_inputs(exchange):
    """Ask three things in one round."""
    name, greeting, roots = await exchange.ask(
        user_name=form("What is your name?", name="string"), greeting=sample("Generate a greeting"), client_roots=ROOTS
    )
    return [text(f"{field(greeting, 'text')} {field(name, 'name')}, with {len(roots['roots'])} roots")]


@tool
async def test_input_required_result_multi_round(exchange):
    """Ask two things, one after the other."""
    [first] = await exchange.ask(step1=form("Step 1: What is your name?", name="string"))
    [second] = await exchange.ask(step2=form("Step 2: What is your favorite color?", color="string"))
    return [text(f"{field(first, 'name')} likes {field(second, 'color')}")]


@tool
async def test_input_required_result_capabilities(exchange):
    """Ask only what the client can answer."""
    questions = {"user_name": form("What is your name?", name="string"), "greeting": sample("Generate a greeting")}
    answers = await exchange.ask(**{key: question for key, question in questions.items() if exchange.can_ask(question)})
    return [text(f"{len(answers)} answered")]


async def comes_and_goes(_):
    """Listed after every other trigger."""
    return [text("Here for now.")]


def toggle(table):
    # The list really changes, since a gateway may keep quiet about a change that changes nothing.
    if not table.pop("comes_and_goes", None):
        table["comes_and_goes"] = comes_and_goes


@tool
async def test_trigger_tool_change(exchange):
    """Add or remove a tool, and announce it."""
    toggle(TOOLS)
    await (exchange.context.session.send_tool_list_changed() if exchange.handshake else BUS.publish(ToolsListChanged()))
    return [text("The tools have changed.")]


@tool
async def test_trigger_prompt_change(exchange):
    """Add or remove a prompt, and announce it."""
    toggle(PROMPTS)
    session = exchange.context.session
    await (session.send_prompt_list_changed() if exchange.handshake else BUS.publish(PromptsListChanged()))
    return [text("The prompts have changed.")]


@prompt
async def test_simple_prompt(_):
    """A fixed prompt."""
    return [text("This is a simple prompt for testing.")]


@prompt
async def test_prompt_with_arguments(_, arg1, arg2):
    """A prompt that repeats its arguments."""
    return [text(f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")]


@prompt
async def test_prompt_with_embedded_resource(_, resourceUri):  # noqa: N803
    """A prompt that holds a resource."""
    return [embedded(resourceUri, "Embedded resource content for testing."), text("Read the resource above.")]


@prompt
async def test_prompt_with_image(_):
    """A prompt that holds an image."""
    return [IMAGE, text("Describe the image above.")]


@prompt
async def test_input_required_result_prompt(exchange):
    """A prompt that asks for its context."""
    [answer] = await exchange.ask(user_context=form("What context should the prompt use?", context="string"))
    return [text(f"Context: {field(answer, 'context')}")]


async def run(table, context, params, finish):
    if (handler := table.get(params.name)) is None:
        raise MCPError(types.INVALID_PARAMS, f"unknown name: {params.name}")
    arguments = params.arguments or {}
    if missing := [name for name in parameters(handler) if name not in arguments]:
        raise MCPError(types.INVALID_PARAMS, f"missing arguments: {', '.join(missing)}")
    # Earlier rounds' answers travel in the state, which the SDK seals.
    answers = json.loads(params.request_state or "{}")
    answers |= {key: plain(answer) for key, answer in (params.input_responses or {}).items()}
    try:
        return finish(
            await handler(ConsoleRequest(context, answers), *(arguments[name] for name in parameters(handler)))
        )
    except UnansweredError as round_:
        return types.InputRequiredResult(input_requests=round_.questions, request_state=json.dumps(answers))


async def list_tools(*_):
    def schema(names):
        return {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": list(names)}

    return types.ListToolsResult(
        tools=[
            types.Tool(name=name, description=handler.__doc__, input_schema=schema(parameters(handler)))
            for name, handler in TOOLS.items()
        ]
    )


async def call_tool(context, params):
    def finish(result):
        return types.CallToolResult.model_validate(result if isinstance(result, dict) else {"content": result})

    return await run(TOOLS, context, params, finish)


async def list_prompts(*_):
    def arguments(handler):
        return [types.PromptArgument(name=name, required=True) for name in parameters(handler)]

    return types.ListPromptsResult(
        prompts=[
            types.Prompt(name=name, description=handler.__doc__, arguments=arguments(handler))
            for name, handler in PROMPTS.items()
        ]
    )


async def get_prompt(context, params):
    def finish(contents):
        return types.GetPromptResult(messages=[{"role": "user", "content": content} for content in contents])

    return await run(PROMPTS, context, params, finish)


async def list_resources(*_):
    return types.ListResourcesResult(
        resources=[
            types.Resource(uri=uri, name=uri.removeprefix("test://"), description="Fixed.", mime_type=body["mimeType"])
            for uri, body in RESOURCES.items()
        ]
    )


async def list_resource_templates(*_):
    template = types.ResourceTemplate(uri_template="test://template/{id}/data", name="data", description="Data by id.")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(_, params):
    if match := re.fullmatch("test://template/([^/]+)/data", params.uri):
        body = {"mimeType": "application/json", "text": json.dumps({"id": match[1]})}
    elif (body := RESOURCES.get(params.uri)) is None:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": params.uri})
    return types.ReadResourceResult(contents=[{"uri": params.uri, **body}])


async def complete(_, params):
    values = [word for word in ("paris", "park", "party", "test") if word.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values, total=len(values), has_more=False))


async def accept(*_):
    return types.EmptyResult()


class Fixture(Server):
    def create_initialization_options(self, *_, **__):
        # The HTTP transport passes no options, which would announce lists that never change.
        return super().create_initialization_options(NotificationOptions(prompts_changed=True, tools_changed=True))


def build():
    server = Fixture(
        NAME,
        version="1",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_resource_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=accept,
        on_unsubscribe_resource=accept,
        on_subscriptions_listen=ListenHandler(BUS),
        on_completion=complete,
        on_set_logging_level=accept,
    )
    server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=NAME))
    return server


async def serve(server, transport):
    async with transport as (read, write):
        await server.run(read, write, server.create_initialization_options())


def sse_app(server):
    transport = SseServerTransport("/messages/")

    class Stream:
        async def __call__(self, *asgi):
            await serve(server, transport.connect_sse(*asgi))

    stream = Route("/sse", Stream(), methods=["GET"])
    return Starlette(routes=[stream, Mount("/messages", transport.handle_post_message)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    transports = parser.add_mutually_exclusive_group()
    transports.add_argument("--http", type=int, metavar="PORT", help="serve Streamable HTTP at /mcp")
    transports.add_argument("--sse", type=int, metavar="PORT", help="serve legacy SSE at /sse")
    options = parser.parse_args()
    # Logging and sampling are deprecated, and the suite requires both.
    warnings.filterwarnings("ignore", message=".*deprecated")
    server = build()
    if port := options.http or options.sse:
        app = server.streamable_http_app() if options.http else sse_app(server)
        uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=1)
    else:
        asyncio.run(serve(server, stdio_server()))


if __name__ == "__main__":
    main()
