"""Two errors of older upstreams, put as 2026-07-28 has them."""

from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS, MISSING_REQUIRED_CLIENT_CAPABILITY, URL_ELICITATION_REQUIRED

from foresign.errors import HandlerError
from foresign.model.call import Channel
from foresign.model.text import JsonObject
from foresign.server.input_required import Work

RESOURCE_NOT_FOUND = -32002
MAX_VISITS = 3


async def in_modern_terms(work: Work, channel: Channel) -> JsonObject:
    """If the user must first visit a page, the client is asked. Its repeated request is judged afresh."""
    for _ in range(MAX_VISITS):
        try:
            return await work(channel)
        except MCPError as error:
            if error.code == RESOURCE_NOT_FOUND:
                raise MCPError(INVALID_PARAMS, error.message, error.data) from None
            if error.code != URL_ELICITATION_REQUIRED:
                raise
            await _have_pages_visited(error, channel)
    raise MCPError(INVALID_PARAMS, "the upstream still wants its user to visit a page first")


async def _have_pages_visited(error: MCPError, channel: Channel) -> None:
    listed = error.data.get("elicitations") if isinstance(error.data, dict) else None
    pages = [it for it in (listed if isinstance(listed, list) else ()) if isinstance(it, dict)]
    questions = {
        f"page-{number}": {
            "method": "elicitation/create",
            "params": {"mode": "url", "url": str(it.get("url")), "message": str(it.get("message", error.message))},
        }
        for number, it in enumerate(pages, 1)
    }
    message = " ".join([f"{error.message}. The user must first visit:", *(str(it.get("url")) for it in pages)])
    try:
        answers = await channel.ask(questions) if questions else {}
    except HandlerError:
        needs: JsonObject = {"requiredCapabilities": {"elicitation": {"url": {}}}}
        raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, message, needs) from None
    if not questions or any(answers.get(key, {}).get("action") != "accept" for key in questions):
        raise MCPError(INVALID_PARAMS, message)
