"""Anthropic's Messages API."""

from typing import Any

import anthropic

from foresign.config import PlanningConfig
from foresign.errors import HandlerError
from foresign.support.network import http_client
from foresign.tools.cognition.provider import CUT_OFF, RETRIES, Prompt, http_failure, refusal

NEAREST_EFFORT = {"none": "low", "minimal": "low"}


class AnthropicProvider:
    open_objects = False

    def __init__(self, config: PlanningConfig, key: str) -> None:
        self._config = config
        self._key = key
        self._client = anthropic.AsyncAnthropic(
            api_key=key,
            base_url=config.base_url,
            timeout=config.timeout,
            max_retries=RETRIES,
            http_client=http_client(follow_redirects=True),
        )

    async def complete(self, prompt: Prompt) -> str:
        output: dict[str, Any] = {}
        if prompt.effort:
            output["effort"] = NEAREST_EFFORT.get(prompt.effort, prompt.effort)
        if prompt.schema:
            output["format"] = {"type": "json_schema", "schema": prompt.schema}
        request: dict[str, Any] = {
            "model": self._config.model_name,
            "max_tokens": self._config.max_output_tokens,
            "system": prompt.instructions,
            "messages": [{"role": turn.role, "content": turn.text} for turn in prompt.turns],
            **({"output_config": output} if output else {}),
        }
        try:
            message = await self._client.messages.create(**request, timeout=self._config.timeout)
            text = "".join(block.text for block in message.content if block.type == "text")
        except anthropic.APIStatusError as error:
            retry_after = error.response.headers.get("retry-after")
            raise http_failure(error.status_code, retry_after, error.body, self._key) from None
        except anthropic.APIConnectionError:
            raise HandlerError("the provider cannot be reached") from None
        except (anthropic.APIError, AttributeError, TypeError, ValueError):
            raise HandlerError("the provider's reply is not a message; check planning.base_url") from None
        if message.stop_reason == "refusal":
            raise refusal(text)
        if message.stop_reason in ("max_tokens", "model_context_window_exceeded"):
            raise HandlerError(CUT_OFF)
        if message.stop_reason == "schema_enforcement_failed":
            raise HandlerError("the model's reply did not match its schema (schema_enforcement_failed); try again")
        return text

    async def close(self) -> None:
        await self._client.close()
