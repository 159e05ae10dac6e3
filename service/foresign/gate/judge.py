"""Judging a call: steps 4 to 7 of gate.py. It changes nothing and knows no database.

The gate, the workbench and the shadow pack differ only in the machine and the history that they hand in. A laptop
first asks for the `questions` about its own machine, and sends the answers with its call.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any

from foresign.config import Config
from foresign.errors import ArgumentError, StoreError
from foresign.facts.fact import FactContext
from foresign.facts.files.searched import search_of
from foresign.facts.gather import gather, questions_about
from foresign.facts.machine import Asking, Machine
from foresign.facts.policy_input import PolicyInput
from foresign.gate.own_files import OwnFiles
from foresign.model.arguments import Frozen
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision
from foresign.model.history import History
from foresign.model.text import JsonObject, is_large
from foresign.policy.decide import decide
from foresign.policy.pack import Pack
from foresign.support.known_secrets.files import Search
from foresign.support.offload import Offloader
from foresign.tools.schema import fitted, other_reading, schema_of

HistorySource = Callable[[FactContext], Awaitable[History]]
"""Gives the parts of the caller's history that the call's rules read."""


@dataclass(frozen=True)
class Judgement:
    """What one pack says of one call at one moment, before any pause, approval or grant."""

    call: Call
    """With the arguments that were judged."""
    pack: Pack
    now: datetime
    decision: Decision
    context: FactContext | None = None
    """None if the call was refused before its facts were known."""
    converted: Frozen | None = None
    """The arguments, if they had to be converted to fit their schema."""

    @property
    def search(self) -> Search | None:
        """The folders that the call reads through, and which files in them are secret."""
        return self.context.once(search_of) if self.context else None


class Judge:
    def __init__(self, config: Config, offloader: Offloader) -> None:
        self.own_files = OwnFiles(config)
        self._config = config
        self._offloader = offloader

    async def judge(
        self,
        call: Call,
        capability: Capability,
        pack: Pack,
        machine: Machine,
        history: HistorySource,
        now: datetime,
        *,
        large: bool = False,
        assumed_facts: Mapping[str, Any] | None = None,
    ) -> Judgement:
        """The call's arguments must be frozen. If they are `large`, they are examined off the event loop.

        `assumed_facts` replace those that are worked out, for a policy test. None takes one away.
        """
        context = await pack.fact_context_of(call, capability, now)
        context.machine = machine
        principal, converted, gathered = call.caller.principal.id, None, None
        try:
            converted = await self._offloader.run(principal, partial(self._fit, context), large=large)  # 4
            await self._gather(context, pack, large=large)  # 5
            gathered = context
            decision = await self._refusal_for_files(context, pack, large=large)  # 6
            if decision is None:
                policy_input, layers = pack.questions_of(context, await history(context))
                if assumed_facts:
                    policy_input = _assuming(policy_input, assumed_facts)
                    layers = [
                        replace(layer, policy_input=_assuming(layer.policy_input, assumed_facts)) for layer in layers
                    ]
                decision = _as_enforceable(await decide(pack.under(context.layers), policy_input, layers), call)  # 7
        except ArgumentError as error:
            decision = Decision.refusal(Cause.INVALID_ARGUMENTS, str(error))
        except StoreError:
            decision = Decision.refusal(Cause.UNAVAILABLE, "the history of earlier calls cannot be read")
        return Judgement(context.call, pack, now, decision, gathered, converted)

    async def questions(self, call: Call, capability: Capability, pack: Pack, now: datetime) -> JsonObject:
        """What another machine must look up before the call can be judged. No rule is asked."""
        context = await pack.fact_context_of(call, capability, now)
        if pack.layers:  # which of them apply may depend on the answers
            context.needs = pack.may_need

        def ask() -> JsonObject:
            self._config.limits.freeze(call.arguments)
            self._fit(context)
            return questions_about(context)

        try:
            return await self._offloader.run(call.caller.principal.id, ask, large=is_large(call.arguments))
        except ArgumentError:  # its judgement will refuse it, and say why
            return Asking().questions

    def _fit(self, context: FactContext) -> Frozen | None:
        call, capability = context.call, context.capability
        if call.incomplete:
            return None
        if converted := fitted(call.arguments, schema_of(capability), capability.server, self._config):
            context.call = replace(call, arguments=converted.value)
        return converted

    async def _gather(self, context: FactContext, pack: Pack, *, large: bool) -> None:
        def place() -> None:
            context.unpacked = other_reading(context.call.arguments, context.capability.shape, self._config.limits)
            pack.find_layers(context)

        def work_out() -> None:
            gather(context)
            context.once(search_of)  # here, as it may be too slow for the event loop
            pack.gather_for_layers(context, needs)

        await self._offloader.run(context.call.caller.principal.id, place, large=large)
        needs = await pack.needs_of_layers(context) if context.layers else {}
        await self._offloader.run(context.call.caller.principal.id, work_out, large=large)

    async def _refusal_for_files(self, context: FactContext, pack: Pack, *, large: bool) -> Decision | None:
        principal, enforcer = context.call.caller.principal.id, context.call.enforcer
        if refusal := await self._offloader.run(principal, partial(self.own_files.refusal, context, pack), large=large):
            return refusal
        if enforcer and not enforcer.can_mask and (search := context.once(search_of)) and search.folders:
            look = partial(self.own_files.refusal_unless_masked, search, is_local=context.where.local)
            return await self._offloader.run(principal, look)
        return None


def _assuming(policy_input: PolicyInput, assumed_facts: Mapping[str, Any]) -> PolicyInput:
    facts = {**policy_input.facts, **assumed_facts}
    return replace(policy_input, facts={name: value for name, value in facts.items() if value is not None})


def _as_enforceable(decision: Decision, call: Call) -> Decision:
    """A denial, if the result must be masked and nothing can mask it."""
    if not decision.redactions or not call.enforcer or call.enforcer.can_mask:
        return decision
    rules = tuple(dict.fromkeys(redaction.rule for redaction in decision.redactions))
    reason = f"the rule {rules[0]} masks this tool's result, and the program that runs it cannot replace a result"
    return replace(Decision.refusal(Cause.CANNOT_MASK, reason), rules=rules)
