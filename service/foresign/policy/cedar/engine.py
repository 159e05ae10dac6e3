"""Deciding with Cedar."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import cedarpy

from foresign.errors import EngineError
from foresign.model.capability import Capability
from foresign.model.principal import Principal
from foresign.model.text import JsonObject, shorten, to_json
from foresign.policy.cedar.parser import CedarRule, parse_rules
from foresign.policy.cedar.values import Shape, encode
from foresign.policy.document import Document
from foresign.policy.rules import Match
from foresign.policy.source import PackSource

RULE_ERROR = re.compile(r"error while evaluating policy `policy(\d+)`: (.*)", re.DOTALL)


class RuleSet:
    """Rules parsed once and evaluated together."""

    def __init__(self, rules: Sequence[CedarRule]) -> None:
        self.rules = rules
        self.context_parts = frozenset().union(*(rule.context_parts for rule in rules))

    @cached_property
    def _policies(self) -> cedarpy.PolicySet:
        return cedarpy.PolicySet.from_str("\n".join(rule.as_permit for rule in self.rules))

    def matching(self, request: JsonObject, entities: cedarpy.Entities) -> list[CedarRule]:
        answer = cedarpy.is_authorized(request, self._policies, entities)
        # Cedar skips a rule that errors, which for a forbid would mean letting the call through.
        if answer.diagnostics.errors or answer.decision is cedarpy.Decision.NoDecision:
            raise EngineError("; ".join(sorted(map(self._explain, answer.diagnostics.errors))) or "no decision")
        return [self.rules[int(name.removeprefix("policy"))] for name in answer.diagnostics.reasons]

    def _explain(self, error: str) -> str:
        if match := RULE_ERROR.fullmatch(error):
            return f"rule {self.rules[int(match[1])].match.id}: {shorten(match[2])}"
        return shorten(error)


class CedarEngine:
    language = "cedar"

    def __init__(self, source: PackSource) -> None:
        files = source.ending_in(".cedar")
        self.parsed = [rule for name, text in files.items() for rule in parse_rules(text, source.folder, name)]
        self.rules = [rule.rule for rule in self.parsed]
        self._by_action: dict[str | None, list[CedarRule]] = defaultdict(list)
        for rule in self.parsed:
            for action in [None] if rule.actions is None else rule.actions:
                self._by_action[action].append(rule)
        self._rule_set = lru_cache(maxsize=4096)(RuleSet)
        self._prepare = lru_cache(maxsize=4096)(self._prepare_for)
        self._data: JsonObject | None = None

    async def matches(self, document: Document) -> list[Match]:
        situation = document.situation
        rule_set, shape = self._prepare(situation.capability, document.tags)
        context = {part: self._context_part(part, document, shape) for part in rule_set.context_parts}
        request = {
            "principal": {"type": "Agent", "id": situation.principal.id},
            "action": {"type": "Action", "id": situation.capability.name},
            "resource": {"type": "Server", "id": situation.capability.server},
            "context": to_json({part: value for part, value in context.items() if value is not None}),
        }
        entities = _entities(situation.principal, situation.capability.name, document.tags)
        return [rule.match for rule in rule_set.matching(request, entities)]

    async def close(self) -> None:
        return

    def _prepare_for(self, capability: Capability, tags: frozenset[str]) -> tuple[RuleSet, Shape]:
        """Only the rules whose scope can hold this capability, so that the size of the pack costs nothing."""
        actions = [None, capability.name, *(f"tag:{tag}" for tag in sorted(tags))]
        rules = dict.fromkeys(rule for action in actions for rule in self._by_action.get(action, ()))
        return self._rule_set(tuple(rules)), Shape(capability.input_schema)

    def _context_part(self, part: str, document: Document, shape: Shape) -> Any:
        match part:
            case "input":
                return encode(document.situation.arguments, shape)
            case "facts":
                return document.facts
            case "time":
                return document.time
            case "data":
                self._data = self._data or encode(document.data, None)
                return self._data
        return None


@lru_cache(maxsize=4096)
def _entities(principal: Principal, action: str, tags: frozenset[str]) -> cedarpy.Entities:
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
    try:
        return cedarpy.Entities.from_json_str(to_json([agent, tagged]))
    except ValueError as error:
        raise EngineError(f"the caller cannot be described to Cedar: {shorten(str(error))}") from None
