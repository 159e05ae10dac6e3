"""The three cognition capabilities."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from foresign.config import Limits, PlanningConfig
from foresign.errors import HandlerError
from foresign.model.call import Call, Channel, data_result, text_result
from foresign.model.principal import Principal
from foresign.model.text import JsonObject, to_json
from foresign.tools.binding import Binding
from foresign.tools.cognition import drafts
from foresign.tools.cognition.provider import Prompt, Provider, Turn
from foresign.tools.definitions.cognition import COGNITION_CAPABILITIES


class Cognition:
    def __init__(
        self,
        config: PlanningConfig,
        limits: Limits,
        visible_to: Callable[[Principal], Awaitable[Mapping[str, Binding]]],
    ) -> None:
        self._config = config
        self._limits = limits
        self._visible_to = visible_to
        self._provider: Provider | None = None
        self._connecting = asyncio.Lock()

    def bindings(self) -> list[Binding]:
        return [Binding(capability, getattr(self, capability.tool)) for capability in COGNITION_CAPABILITIES]

    async def generate_text(self, call: Call, _channel: Channel) -> JsonObject:
        instructions = call.arguments.get("instructions") or "Write what is asked, with no preamble."
        if not (text := await self._complete(self._prompt(call, instructions, call.arguments["prompt"]))).strip():
            raise HandlerError("the model's reply was empty")
        return text_result(text)

    async def reason(self, call: Call, _channel: Channel) -> JsonObject:
        prompt = self._prompt(call, drafts.REASON_INSTRUCTIONS, to_json(_task(call)), drafts.ANALYSIS_SCHEMA)
        return data_result(await self._ask_with_repair(prompt, drafts.check_analysis))

    async def plan(self, call: Call, _channel: Channel) -> JsonObject:
        provider = await self._connect()
        visible = await self._visible_to(call.caller.principal)
        offered = {binding.capability.name: binding for binding in visible.values()}
        question = to_json({"capabilities": drafts.describe(offered), **_task(call)})
        schema = drafts.plan_schema(list(offered), open_objects=provider.open_objects)
        prompt = self._prompt(call, drafts.PLAN_INSTRUCTIONS, question, schema)
        if provider.open_objects and drafts.EXAMPLE_STEP["capability"] in offered:
            prompt = replace(prompt, turns=drafts.after_an_example(offered, _task(call)))
        draft = await self._ask_with_repair(prompt, lambda reply: drafts.check_plan(reply, offered, self._limits))
        if not draft["steps"]:
            raise HandlerError("the model found no way to do this with the capabilities that are open to you")
        return data_result(draft)

    async def close(self) -> None:
        if self._provider:
            await self._provider.close()

    def _prompt(self, call: Call, instructions: str, question: str, schema: JsonObject | None = None) -> Prompt:
        effort = call.arguments.get("reasoning_effort", self._config.reasoning_effort)
        return Prompt(instructions, (Turn("user", question),), effort, schema)

    async def _ask_with_repair(self, prompt: Prompt, check: Callable[[str], drafts.Checked]) -> JsonObject:
        checked = check(reply := await self._complete(prompt))
        if checked.problems:
            repair = (
                Turn("assistant", reply.strip() or "(nothing)"),
                Turn("user", drafts.repair_request(checked.problems)),
            )
            checked = check(await self._complete(replace(prompt, turns=prompt.turns + repair)))
        if checked.value is None:
            raise HandlerError(
                f"the model's reply was unusable, even after a repair ({checked.problems[0]})",
                advice="try again, or state the objective more plainly",
            )
        return {**checked.value, "model": self._config.model_name, "providerId": self._config.provider}

    async def _complete(self, prompt: Prompt) -> str:
        provider = await self._connect()
        try:
            async with asyncio.timeout(self._config.timeout):  # the SDKs' own time-out starts again with each retry
                return await provider.complete(prompt)
        except TimeoutError:
            raise HandlerError(
                f"the model did not answer within {self._config.timeout:g} s (planning.timeout)"
            ) from None

    async def _connect(self) -> Provider:
        if not (key := self._config.key):
            raise HandlerError(f"{self._config.key_variable} is not set")
        async with self._connecting:
            # Importing an SDK takes seconds, which must neither slow start-up nor stall other calls.
            self._provider = self._provider or await asyncio.to_thread(_load_provider, self._config, key)
        return self._provider


def _task(call: Call) -> JsonObject:
    return {"context": call.arguments.get("context", []), "objective": call.arguments["objective"]}


def _load_provider(config: PlanningConfig, key: str) -> Provider:
    """Each provider's library is slow to import, so only the chosen one is imported."""
    if config.provider == "anthropic":
        from foresign.tools.cognition.anthropic_provider import AnthropicProvider

        return AnthropicProvider(config, key)
    from foresign.tools.cognition.openai_provider import OpenAIProvider

    return OpenAIProvider(config, key)
