"""What Foresign needs from a model's provider."""

from dataclasses import dataclass
from typing import Literal, Protocol

from foresign.config import Effort
from foresign.errors import HandlerError
from foresign.model.text import JsonObject, shorten

RETRIES = 2
CUT_OFF = "the model's reply was cut off; ask for less, lower reasoning_effort, or raise planning.max_output_tokens"


@dataclass(frozen=True)
class Turn:
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Prompt:
    instructions: str
    turns: tuple[Turn, ...]
    effort: Effort | None = None
    schema: JsonObject | None = None


class Provider(Protocol):
    open_objects: bool
    """Whether a reply's schema may hold an object with undeclared members. Enforced schemas may not."""

    async def complete(self, prompt: Prompt) -> str:
        """Return the reply's whole text, or raise `HandlerError`."""

    async def close(self) -> None: ...


def refusal(why: str | None) -> HandlerError:
    return HandlerError("the model refused" + (f": {shorten(why)}" if why else ""))


def http_failure(status: int, retry_after: str | None, body: object, key: str) -> HandlerError:
    if status in (401, 403):  # such a body may quote the key
        return HandlerError(f"the provider did not accept the API key (HTTP {status})")
    while isinstance(body, dict):
        body = body.get("message", body.get("error"))
    detail = f": {shorten(body.replace(key, '…') if len(key) > 8 else body, 300)}" if isinstance(body, str) else ""
    if status == 429:
        wait = f"in {retry_after} s" if retry_after and retry_after.isdecimal() else "later"
        return HandlerError(f"the provider's rate limit or quota was reached, so try again {wait}{detail}")
    return HandlerError(f"the provider answered with HTTP {status}{detail}")
