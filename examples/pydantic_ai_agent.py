"""A Pydantic AI tool behind Foresign. Set FORESIGN_URL and FORESIGN_TOKEN, and declare `[external.crm]`."""

import os

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

from foresign.client import Client, ForesignError

foresign = Client(os.environ["FORESIGN_URL"], os.environ["FORESIGN_TOKEN"])
agent = Agent(OpenAIChatModel("gpt-5.5"))


@foresign.guard("crm.refund")
def pay_back(order: str, amount: int) -> str:
    return f"Refunded {amount} of order {order} to ann@example.com"


@agent.tool_plain
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    try:
        return pay_back(order, amount)
    except ForesignError as error:  # it tells the model what to do next
        return str(error)


print(agent.run_sync("Refund order 7.").output)
