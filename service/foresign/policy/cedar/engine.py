"""Deciding with Cedar."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import cedarpy

from foresign.errors import EngineError
from foresign.model.capability import Capability
from foresign.model.decision import Effect
from foresign.model.principal import Principal
from foresign.model.shape import Shape
from foresign.model.text import JsonObject, shorten, to_json
from foresign.policy.cedar.parser import CONTEXT_PARTS, CedarRule, is_constant, parse_rules, terms_of
from foresign.policy.cedar.values import encode, encode_decimal
from foresign.policy.cedar.worker import Answer, Worker, evaluate
from foresign.policy.document import Document, Needs, needs_of
from foresign.policy.rules import Match, Outlook
from foresign.policy.source import PackSource

# Bytes of the arguments that rules read. Between the two, it depends on how many rules there are.
SMALL, LARGE = 2048, 64 * 1024
RULE_ERROR = re.compile(r"error while evaluating policy `policy(\d+)`: (.*)", re.DOTALL)


Question = tuple[JsonObject, cedarpy.Entities]


def _needs_of(rules: Iterable[CedarRule]) -> Needs:
    return needs_of(path for rule in rules for path in rule.references)


class RuleSet:
    """Rules parsed once and evaluated together."""

    def __init__(self, rules: Sequence[CedarRule]) -> None:
        self.rules = rules
        self.context_parts = frozenset().union(*(rule.context_parts for rule in rules))
        paths = {path[:2] for rule in rules for path in rule.references}
        self._argument_names = None if paths & {(), ("input",)} else {path[1] for path in paths if path[0] == "input"}

    @cached_property
    def text(self) -> str:
        return "\n".join(rule.as_permit for rule in self.rules)

    @cached_property
    def _policies(self) -> cedarpy.PolicySet:
        return cedarpy.PolicySet.from_str(self.text)

    def arguments_read(self, arguments: JsonObject) -> JsonObject:
        names = self._argument_names
        return (
            arguments
            if names is None
            else {name: it for name, it in arguments.items() if name in names or f"escaped:{name}" in names}
        )

    def matching(self, request: JsonObject, entities: cedarpy.Entities) -> list[CedarRule]:
        return self.rules_in(evaluate(request, self._policies, entities))

    def rules_in(self, answer: Answer) -> list[CedarRule]:
        matched, errors = answer
        if errors:  # Cedar skips a rule that errors, which for a forbid would mean letting the call through
            raise EngineError("; ".join(sorted(map(self._explain, errors))))
        return [self.rules[int(name.removeprefix("policy"))] for name in matched]

    def _explain(self, error: str) -> str:
        if match := RULE_ERROR.fullmatch(error):
            return f"rule {self.rules[int(match[1])].match.id}: {shorten(match[2])}"
        return shorten(error)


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
        self._data: JsonObject | None = None

    async def matches(self, document: Document) -> list[Match]:
        rule_set, shape = self._prepare(document.situation.capability, document.tags)
        arguments = rule_set.arguments_read(document.situation.arguments)
        size = len(to_json(arguments)) if arguments else 0
        if size < SMALL or (size < LARGE and size * len(rule_set.rules) < LARGE * 32):
            matched = rule_set.matching(*self._question(document, rule_set.context_parts, arguments, shape))
        else:
            request, _ = await asyncio.to_thread(self._question, document, rule_set.context_parts, arguments, shape)
            entities = _describe(document.situation.principal, document.situation.capability.name, document.tags)
            matched = rule_set.rules_in(await self._worker.evaluate(request, rule_set.text, entities))
        return [rule.match for rule in matched]

    async def outlook(self, document: Document) -> Outlook:
        rule_set, shape = self._prepare(document.situation.capability, document.tags)
        question = self._question(document, {"data"}, {}, shape)
        constant = tuple(rule for rule in rule_set.rules if rule.context_parts <= {"data"})
        try:
            effects = {rule.match.effect for rule in self._rule_set(constant).matching(*question)}
        except EngineError:
            return Outlook(always_denies=True)
        varying = (
            rule for rule in rule_set.rules if rule.match.effect is Effect.ALLOW and rule.context_parts - {"data"}
        )
        may_allow = Effect.ALLOW in effects or any(_may_match(rule, *question) for rule in varying)
        return Outlook(may_allow, Effect.DENY in effects)

    async def needs(self, document: Document) -> Needs:
        return _needs_of(self._prepare(document.situation.capability, document.tags)[0].rules)

    def handing_over(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def is_healthy(self) -> bool:
        return True

    async def close(self) -> None:
        await self._worker.close()

    def _question(self, document: Document, parts: Iterable[str], arguments: JsonObject, shape: Shape) -> Question:
        """The context holds only the parts that some rule reads, as Cedar would parse all of it."""
        context = {
            part: encode(arguments, shape) if part == "input" else self._context_part(part, document)
            for part in parts
            if part in CONTEXT_PARTS
        }
        return request_for(document.situation.principal, document.situation.capability, document.tags, context)

    def _prepare_for(self, capability: Capability, tags: frozenset[str]) -> tuple[RuleSet, Shape]:
        """Only the rules whose scope can hold this capability, so that the size of the pack costs nothing."""
        actions = [None, capability.name, *(f"tag:{tag}" for tag in sorted(tags))]
        rules = dict.fromkeys(rule for action in actions for rule in self._by_action.get(action, ()))
        return self._rule_set(tuple(rules)), Shape(capability.input_schema)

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


def as_policies(tree: JsonObject) -> cedarpy.PolicySet | None:
    policies = {"staticPolicies": {"it": {**tree, "effect": "permit"}}, "templates": {}, "templateLinks": []}
    try:
        return cedarpy.PolicySet.from_json_str(to_json(policies))
    except ValueError:
        return None


def may_hold(policies: cedarpy.PolicySet | None, request: JsonObject, entities: cedarpy.Entities) -> bool:
    if policies is None:
        return True
    answer = cedarpy.is_authorized(request, policies, entities)
    return answer.allowed or bool(answer.diagnostics.errors)


def request_for(principal: Principal, capability: Capability, tags: frozenset[str], context: JsonObject) -> Question:
    request = {
        "principal": {"type": "Agent", "id": principal.id},
        "action": {"type": "Action", "id": capability.name},
        "resource": {"type": "Server", "id": capability.server},
        "context": to_json(context),
    }
    return request, _entities(principal, capability.name, tags)


def _describe(principal: Principal, action: str, tags: frozenset[str]) -> str:
    agent = {
        "uid": {"type": "Agent", "id": principal.id},
        "attrs": {"id": principal.id, "groups": sorted(principal.groups), "claims": encode(dict(principal.claims))},
        "parents": [{"type": "Group", "id": group} for group in principal.groups],
    }
    tagged = {
        "uid": {"type": "Action", "id": action},
        "attrs": {},
        "parents": [{"type": "Action", "id": f"tag:{tag}"} for tag in tags],
    }
    return to_json([agent, tagged])


@lru_cache(maxsize=4096)
def _entities(principal: Principal, action: str, tags: frozenset[str]) -> cedarpy.Entities:
    try:
        return cedarpy.Entities.from_json_str(_describe(principal, action, tags))
    except ValueError as error:
        raise EngineError(f"the caller cannot be described to Cedar: {shorten(str(error))}") from None
