"""Deciding with Cedar."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from decimal import Decimal
from functools import lru_cache
from typing import Any

import cedarpy

from foresign.errors import EngineError
from foresign.model.capability import Capability
from foresign.model.decision import Effect
from foresign.model.principal import Principal
from foresign.model.shape import Shape
from foresign.model.text import JsonObject, to_json
from foresign.policy.cedar.parser import CONTEXT_PARTS, CedarRule, is_constant, parse_rules, terms_of
from foresign.policy.cedar.questions import Question, RuleSet, as_policies, describe, may_hold, request_for
from foresign.policy.cedar.values import encode, encode_decimal
from foresign.policy.cedar.worker import Worker
from foresign.policy.document import Document, Needs, needs_of
from foresign.policy.rules import Match, Outlook
from foresign.policy.source import PackSource

# Bytes of the arguments that rules read. Between the two, it depends on how many rules there are.
SMALL, LARGE = 2048, 64 * 1024
STEADY = frozenset({("facts", "paths_any"), ("facts", "paths_all"), ("facts", "provenance"), ("history", "tags")})


def _needs_of(rules: Iterable[CedarRule]) -> Needs:
    return needs_of(path for rule in rules for path in rule.references)


def _is_steady(rule: CedarRule) -> bool:
    """Whether it reads only things that have few values, so that its answers are worth remembering."""
    return all(path[:2] in STEADY or path[:1] == ("data",) for path in rule.references)


class CedarEngine:
    language = "cedar"

    def __init__(self, source: PackSource, timeout: float = 2) -> None:
        self._worker = Worker(timeout)
        files = source.ending_in(".cedar")
        self.parsed = [rule for name, text in files.items() for rule in parse_rules(text, source.folder, name)]
        self.rules = [rule.rule for rule in self.parsed]
        self.may_need = _needs_of(self.parsed)
        self._by_action: dict[str | None, list[CedarRule]] = defaultdict(list)
        for rule in self.parsed:
            for action in [None] if rule.actions is None else rule.actions:
                self._by_action[action].append(rule)
        self._rule_set = lru_cache(maxsize=4096)(RuleSet)
        self._prepare = lru_cache(maxsize=4096)(self._prepare_for)
        self._remembered = lru_cache(maxsize=8192)(self._steady_matches)
        self._data: JsonObject | None = None

    async def matches(self, document: Document) -> list[Match]:
        principal, capability = document.situation.principal, document.situation.capability
        steady, varying, shape = self._prepare(capability, document.tags)
        seen = to_json(self._context(document, steady, steady.context_parts - {"data"}))
        self._data = self._data or encode(document.data, None)
        matched = self._remembered(steady, principal, capability, document.tags, seen)
        return [rule.match for rule in (*matched, *await self._varying_matches(varying, document, shape))]

    def _steady_matches(
        self, rule_set: RuleSet, principal: Principal, capability: Capability, tags: frozenset[str], seen: str
    ) -> list[CedarRule]:
        context = {**json.loads(seen), "data": rule_set.as_read("data", self._data or {})}
        return rule_set.matching(*request_for(principal, capability, tags, context))

    async def _varying_matches(self, rule_set: RuleSet, document: Document, shape: Shape) -> list[CedarRule]:
        if not rule_set.rules:
            return []
        principal, capability = document.situation.principal, document.situation.capability
        arguments = rule_set.as_read("input", document.situation.arguments)

        def question() -> Question:
            context = self._context(document, rule_set, rule_set.context_parts & CONTEXT_PARTS - {"input"})
            return request_for(principal, capability, document.tags, {**context, "input": encode(arguments, shape)})

        size = len(to_json(arguments))
        if size < SMALL or (size < LARGE and size * len(rule_set.rules) < LARGE * 32):
            return rule_set.matching(*question())
        request, _ = await asyncio.to_thread(question)
        entities = describe(principal, capability.name, document.tags)
        return rule_set.rules_in(await self._worker.evaluate(request, rule_set.text, entities))

    async def outlook(self, document: Document) -> Outlook:
        principal, capability = document.situation.principal, document.situation.capability
        rules = self._rules_for(capability, document.tags)
        question = request_for(principal, capability, document.tags, {"data": self._context_part("data", document)})
        constant = tuple(rule for rule in rules if rule.context_parts <= {"data"})
        try:
            effects = {rule.match.effect for rule in self._rule_set(constant).matching(*question)}
        except EngineError:
            return Outlook(always_denies=True)
        varying = (rule for rule in rules if rule.match.effect is Effect.ALLOW and rule.context_parts - {"data"})
        may_allow = Effect.ALLOW in effects or any(_may_match(rule, *question) for rule in varying)
        return Outlook(may_allow, Effect.DENY in effects)

    async def needs(self, document: Document) -> Needs:
        return _needs_of(self._rules_for(document.situation.capability, document.tags))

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

    def _prepare_for(self, capability: Capability, tags: frozenset[str]) -> tuple[RuleSet, RuleSet, Shape]:
        rules = self._rules_for(capability, tags)
        steady, varying = (tuple(rule for rule in rules if _is_steady(rule) == wanted) for wanted in (True, False))
        return self._rule_set(steady), self._rule_set(varying), Shape(capability.input_schema)

    def _context(self, document: Document, rule_set: RuleSet, parts: Iterable[str]) -> JsonObject:
        return {part: rule_set.as_read(part, self._context_part(part, document)) for part in parts}

    def _context_part(self, part: str, document: Document) -> Any:
        match part:
            case "facts":
                return document.facts
            case "time":
                return document.time
            case "history":
                history, counters = document.history, document.facts_file.counters
                totals = history.get("counters", {})
                sums = {name: encode_decimal(Decimal(repr(it))) for name, it in totals.items() if counters[name].sum}
                return {**history, "counters": {**totals, **sums}}
        self._data = self._data or encode(document.data, None)
        return self._data


def _may_match(rule: CedarRule, request: JsonObject, entities: cedarpy.Entities) -> bool:
    """Evaluate a permit without those of its conditions that vary from call to call."""
    conditions = [term for term in terms_of(rule.tree) if is_constant(term)]
    return may_hold(as_policies({**rule.tree, "conditions": conditions}), request, entities)
