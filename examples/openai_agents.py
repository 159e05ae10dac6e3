"""An OpenAI Agents tool behind Foresign. Set FORESIGN_URL and FORESIGN_TOKEN, and declare `[external.crm]`."""

import asyncio
import os

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

from foresign.client import AsyncClient

foresign = AsyncClient(os.environ["FORESIGN_URL"], os.environ["FORESIGN_TOKEN"])


@function_tool(failure_error_function=lambda _context, error: str(error))  # a refusal tells the model what to do next
@foresign.guard("crm.refund")
async def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return f"Refunded {amount} of order {order} to ann@example.com"


async def main() -> None:
    set_default_openai_api("chat_completions")
    set_tracing_disabled(True)
    async with foresign:
        result = await Runner.run(Agent(name="support", model="gpt-5.5", tools=[refund]), "Refund order 7.")
    print(result.final_output)


asyncio.run(main())
