"""A LangChain tool behind Foresign. Set FORESIGN_URL and FORESIGN_TOKEN, and declare `[external.crm]`."""

import os

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.messages import ToolMessage
from langchain.tools import tool
from langchain_openai import ChatOpenAI

from foresign.client import Client, ForesignError

foresign = Client(os.environ["FORESIGN_URL"], os.environ["FORESIGN_TOKEN"])


@tool
@foresign.guard("crm.refund")
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    return f"Refunded {amount} of order {order} to ann@example.com"


@wrap_tool_call
def tell_the_model(request, handler):
    try:
        return handler(request)
    except ForesignError as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


agent = create_agent(ChatOpenAI(model="gpt-5.5", use_responses_api=False), [refund], middleware=[tell_the_model])
print(agent.invoke({"messages": [{"role": "user", "content": "Refund order 7."}]})["messages"][-1].content)
