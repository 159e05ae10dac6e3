"""Deciding with Cedar."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from copy import copy
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

import cedarpy

from foresign.errors import EngineDownError, EngineError
from foresign.facts.facts_file import FactsFile
from foresign.facts.gather import ALL_FACTS, needs_of
from foresign.facts.policy_input import Needs, PolicyInput
from foresign.model.capability import Capability
from foresign.model.decision import Effect
from foresign.model.principal import Principal
from foresign.model.text import JsonObject, is_large, to_json
from foresign.policy.cedar import worker
from foresign.policy.cedar.parser import CONTEXT_PARTS, CedarRule, is_constant, terms_of
from foresign.policy.cedar.questions import Question, RuleSet, as_policies, describe, may_hold, request_for
from foresign.policy.cedar.values import encode, encode_decimal
from foresign.policy.rules import Match, Outlook
from foresign.support.processes import Worker

# In bytes. A small one is judged here and a large one by the worker. In between, the number of rules decides.
SMALL_CONTEXT, LARGE_CONTEXT = 2048, 64 * 1024
STEADY = frozenset({("history", "tags"), *(("facts", fact.name) for fact in ALL_FACTS if fact.is_steady)})
STEADY_MEMBERS = frozenset(("facts", fact.name, member) for fact in ALL_FACTS for member in fact.steady_members)


def _needs_of(rules: Iterable[CedarRule]) -> Needs:
    return needs_of(path for rule in rules for path in rule.references)


def _is_steady(rule: CedarRule) -> bool:
    """Whether it reads only things that have few values, so that its answers are worth remembering."""
    presence_of_facts = {path for path in rule.references - rule.values_read if path[0] == "facts"}
    paths = rule.references - presence_of_facts
    return all(path[:2] in STEADY or path[:3] in STEADY_MEMBERS or path[:1] == ("data",) for path in paths)


class CedarEngine:
    language = "cedar"

    def __init__(self, rules: list[CedarRule], facts: FactsFile, timeout: float) -> None:
        self.use_data(facts.data)
        self._sums = {name for name, counter in facts.counters.items() if counter.sum}
        self._timeout = timeout
        self._worker = Worker(worker.__name__, timeout=timeout, env={}, cwd=Path("/"))
        self.rules = [rule.rule for rule in rules]
        self.may_need = _needs_of(rules)
        self._by_action: dict[str | None, list[CedarRule]] = defaultdict(list)
        for rule in rules:
            for action in [None] if rule.actions is None else rule.actions:
                self._by_action[action].append(rule)
        self._rule_set = lru_cache(maxsize=4096)(RuleSet)
        self._rule_sets_for = lru_cache(maxsize=4096)(self._steady_and_varying)

    async def matches(self, policy_input: PolicyInput) -> list[Match]:
        steady, varying = self._rule_sets_for(policy_input.capability, policy_input.tags)
        seen = to_json(self._context(policy_input, steady, steady.context_parts - {"data"}))
        matched = self._remembered(steady, policy_input.principal, policy_input.capability, policy_input.tags, seen)
        return [rule.match for rule in (*matched, *await self._varying_matches(varying, policy_input))]

    def _steady_matches(
        self, rule_set: RuleSet, principal: Principal, capability: Capability, tags: frozenset[str], seen: str
    ) -> list[CedarRule]:
        context = {**json.loads(seen), "data": rule_set.as_read("data", self._data)}
        return rule_set.matching(*request_for(principal, capability, tags, context))

    async def _varying_matches(self, rule_set: RuleSet, policy_input: PolicyInput) -> list[CedarRule]:
        if not rule_set.rules:
            return []
        principal, capability, tags = policy_input.principal, policy_input.capability, policy_input.tags
        arguments = rule_set.as_read("input", policy_input.arguments)
        context = self._context(policy_input, rule_set, rule_set.context_parts & CONTEXT_PARTS - {"input"})

        def question() -> Question:
            return request_for(principal, capability, tags, {**context, "input": encode(arguments, capability.shape)})

        from_the_call = [arguments, context.get("facts")]
        request, entities = await asyncio.to_thread(question) if is_large(from_the_call) else question()
        size = len(request["context"]) - len(to_json(context.get("data")))
        if size < SMALL_CONTEXT or (size < LARGE_CONTEXT and size * len(rule_set.rules) < LARGE_CONTEXT * 32):
            return rule_set.matching(request, entities)
        described = describe(principal, capability.name, tags)
        try:
            return rule_set.rules_in(await self._worker.ask(request, rule_set.text, described))
        except ChildProcessError:
            raise EngineDownError(f"Cedar did not answer within {self._timeout:g} s (policy.timeout)") from None

    async def outlook(self, policy_input: PolicyInput) -> Outlook:
        rules = self._rules_for(policy_input.capability, policy_input.tags)
        question = request_for(policy_input.principal, policy_input.capability, policy_input.tags, {"data": self._data})
        constant = tuple(rule for rule in rules if rule.context_parts <= {"data"})
        try:
            effects = {rule.match.effect for rule in self._rule_set(constant).matching(*question)}
        except EngineError:
            return Outlook(always_denies=True)
        varying = (rule for rule in rules if rule.match.effect is Effect.ALLOW and rule.context_parts - {"data"})
        may_allow = Effect.ALLOW in effects or any(_may_match(rule, *question) for rule in varying)
        return Outlook(may_allow, Effect.DENY in effects)

    async def needs(self, policy_input: PolicyInput) -> Needs:
        return _needs_of(self._rules_for(policy_input.capability, policy_input.tags))

    def seeing(self, data: JsonObject) -> "CedarEngine":
        other = copy(self)
        other.use_data(data)
        return other

    def use_data(self, data: JsonObject) -> None:
        self._data = encode(data, None)
        self._remembered = lru_cache(maxsize=8192)(self._steady_matches)

    def handing_over(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def is_healthy(self) -> bool:
        return True

    async def close(self) -> None:
        await self._worker.close()

    def _rules_for(self, capability: Capability, tags: frozenset[str]) -> list[CedarRule]:
        """Only those whose scope can hold this capability, so that the size of the pack costs nothing."""
        actions = [None, capability.name, *(f"tag:{tag}" for tag in sorted(tags))]
        return list(dict.fromkeys(rule for action in actions for rule in self._by_action.get(action, ())))

    def _steady_and_varying(self, capability: Capability, tags: frozenset[str]) -> tuple[RuleSet, RuleSet]:
        rules = self._rules_for(capability, tags)
        steady, varying = (tuple(rule for rule in rules if _is_steady(rule) == wanted) for wanted in (True, False))
        return self._rule_set(steady), self._rule_set(varying)

    def _context(self, policy_input: PolicyInput, rule_set: RuleSet, parts: Iterable[str]) -> JsonObject:
        return {part: rule_set.as_read(part, self._context_part(part, policy_input)) for part in parts}

    def _context_part(self, part: str, policy_input: PolicyInput) -> Any:
        match part:
            case "facts":
                return policy_input.facts
            case "time":
                return policy_input.time
            case "history":
                totals = (history := policy_input.earlier_calls).get("counters", {})
                sums = {name: encode_decimal(Decimal(repr(totals[name]))) for name in self._sums & totals.keys()}
                return {**history, "counters": {**totals, **sums}}
        return self._data


def _may_match(rule: CedarRule, request: JsonObject, entities: cedarpy.Entities) -> bool:
    """Evaluate a permit without those of its conditions that vary from call to call."""
    conditions = [term for term in terms_of(rule.tree) if is_constant(term)]
    return may_hold(as_policies({**rule.tree, "conditions": conditions}), request, entities)
