"""How a refusal reaches an MCP client."""

from foresign.model.advice import explain_refusal
from foresign.model.call import Ruling, text_result
from foresign.model.text import JsonObject

DECISION_META = "foresign/decision"
REFUSED = 403
"""The JSON-RPC error code, outside the range that the protocol reserves."""


def refused(ruling: Ruling, text: str | None = None) -> JsonObject:
    return {**text_result(text or explain_refusal(ruling), is_error=True), "_meta": {DECISION_META: ruling.as_json()}}
