"""OpenAI, and any server that speaks its Chat Completions API."""

import re
from typing import Any

import openai

from foresign.config import PlanningConfig
from foresign.errors import HandlerError
from foresign.support.network import http_client
from foresign.tools.cognition.provider import CUT_OFF, RETRIES, Prompt, http_failure, refusal

NEWER_LIMIT = "max_completion_tokens"
REASONS = re.compile(r"gpt-[5-9]|o[1-9](-|$)")


class OpenAIProvider:
    def __init__(self, config: PlanningConfig, key: str) -> None:
        self._config = config
        self._client = openai.AsyncOpenAI(
            api_key=key,
            base_url=config.base_url,
            timeout=config.timeout,
            max_retries=RETRIES,
            http_client=http_client(follow_redirects=True),
        )
        self._hosted = self._client.base_url.host.endswith(".openai.com")
        self.open_objects = not self._hosted
        # Most compatible servers know only the older name. OpenAI's reasoning models refuse it, on Azure too.
        is_openais = (
            self._hosted or self._client.base_url.host.endswith(".azure.com") or REASONS.match(config.model_name)
        )
        self._limit_name = NEWER_LIMIT if is_openais else "max_tokens"

    async def complete(self, prompt: Prompt) -> str:
        request: dict[str, Any] = {
            "model": self._config.model_name,
            "messages": [{"role": "system", "content": prompt.instructions}],
        }
        request["messages"] += [{"role": turn.role, "content": turn.text} for turn in prompt.turns]
        if self._hosted:  # left out, it follows the account's setting, which by default keeps the request
            request["store"] = False
        if prompt.effort:
            request["reasoning_effort"] = prompt.effort
        if prompt.schema:
            shape = {"name": "reply", "schema": prompt.schema, "strict": self._hosted}
            request["response_format"] = {"type": "json_schema", "json_schema": shape}
        try:
            choice = (await self._send(request)).choices[0]
            if choice.message.refusal or choice.finish_reason == "content_filter":
                raise refusal(choice.message.refusal)
            if choice.finish_reason == "length":
                raise HandlerError(CUT_OFF)
            return str(choice.message.content or "")
        except openai.APIStatusError as error:
            retry_after = error.response.headers.get("retry-after")
            raise http_failure(error.status_code, retry_after, error.body, self._client.api_key) from None
        except openai.APIConnectionError:
            raise HandlerError("the provider cannot be reached") from None
        except (openai.APIError, AttributeError, IndexError, TypeError, ValueError):
            raise HandlerError("the provider's reply is not a chat completion; check planning.base_url") from None

    async def _send(self, request: dict[str, Any]) -> Any:
        limit: dict[str, Any] = {self._limit_name: self._config.max_output_tokens}
        try:
            return await self._client.chat.completions.create(**request, **limit)
        except openai.BadRequestError as error:  # a deployment's name need not show its model
            if NEWER_LIMIT in limit or NEWER_LIMIT not in str(error.body):
                raise
        self._limit_name = NEWER_LIMIT
        return await self._send(request)

    async def close(self) -> None:
        await self._client.close()
