"""OpenAI, and any server that speaks its Chat Completions API."""

from typing import Any

import openai

from foresign.capabilities.cognition.provider import CUT_OFF, RETRIES, Prompt, http_failure, refusal
from foresign.config import PlanningConfig
from foresign.errors import HandlerError


class OpenAIProvider:
    def __init__(self, config: PlanningConfig, key: str) -> None:
        self._config = config
        self._client = openai.AsyncOpenAI(
            api_key=key, base_url=config.base_url, timeout=config.timeout, max_retries=RETRIES
        )
        self._hosted = self._client.base_url.host.endswith(".openai.com")
        self.open_objects = not self._hosted

    async def complete(self, prompt: Prompt) -> str:
        request: dict[str, Any] = {
            "model": self._config.model_name,
            "messages": [{"role": "system", "content": prompt.instructions}],
        }
        request["messages"] += [{"role": turn.role, "content": turn.text} for turn in prompt.turns]
        if self._hosted:
            # Left out, `store` follows the account's setting, which by default keeps the request.
            request |= {"max_completion_tokens": self._config.max_output_tokens, "store": False}
        else:
            request["max_tokens"] = self._config.max_output_tokens  # the spelling that every compatible server knows
        if prompt.effort:
            request["reasoning_effort"] = prompt.effort
        if prompt.schema:
            shape = {"name": "reply", "schema": prompt.schema, "strict": self._hosted}
            request["response_format"] = {"type": "json_schema", "json_schema": shape}
        try:
            choice = (await self._client.chat.completions.create(**request)).choices[0]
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

    async def close(self) -> None:
        await self._client.close()
