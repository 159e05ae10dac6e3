"""Putting a question to Cedar."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import cedarpy

from foresign.errors import EngineError
from foresign.model.capability import Capability
from foresign.model.principal import Principal
from foresign.model.text import JsonObject, shorten, to_json
from foresign.policy.cedar.parser import CedarRule
from foresign.policy.cedar.values import encode
from foresign.policy.cedar.worker import Answer, evaluate

RULE_ERROR = re.compile(r"error while evaluating policy `policy(\d+)`: (.*)", re.DOTALL)

Question = tuple[JsonObject, cedarpy.Entities]


class RuleSet:
    """Rules parsed once and evaluated together."""

    def __init__(self, rules: Sequence[CedarRule]) -> None:
        self.rules = rules
        self.context_parts = frozenset().union(*(rule.context_parts for rule in rules))
        paths = {path[:2] for rule in rules for path in rule.references}
        self._members = {
            part: {name for path in paths if path[0] == part for name in (path[1], path[1].removeprefix("escaped:"))}
            for part in self.context_parts
            if not paths & {(), (part,)}
        }
        self._of_facts = {path[1:3] for rule in rules for path in rule.references if path[:1] == ("facts",)}
        self._whole_facts = {
            path[1] for rule in rules for path in rule.values_read if len(path) == 2 and path[0] == "facts"
        }

    @cached_property
    def text(self) -> str:
        return "\n".join(rule.as_permit for rule in self.rules)

    @cached_property
    def _policies(self) -> cedarpy.PolicySet:
        return cedarpy.PolicySet.from_str(self.text)

    def as_read(self, part: str, whole: JsonObject) -> JsonObject:
        """Only the members that some rule reads, as Cedar would parse them all."""
        if part not in self._members:
            return whole if part in self.context_parts else {}
        read = {name: member for name, member in whole.items() if name in self._members[part]}
        return {name: self._fact_as_read(name, fact) for name, fact in read.items()} if part == "facts" else read

    def _fact_as_read(self, name: str, fact: Any) -> Any:
        if not isinstance(fact, dict) or name in self._whole_facts:
            return fact
        return {member: value for member, value in fact.items() if (name, member) in self._of_facts}

    def matching(self, request: JsonObject, entities: cedarpy.Entities) -> list[CedarRule]:
        return self.rules_in(evaluate(request, self._policies, entities))

    def rules_in(self, answer: Answer) -> list[CedarRule]:
        matched, errors = answer
        if errors:  # Cedar skips a rule that errors, which for a forbid would mean letting the call through
            error = EngineError("; ".join(sorted(map(self._explain, errors))))
            numbers = [int(found[1]) for found in map(RULE_ERROR.match, errors) if found]
            error.rules = tuple(sorted({self.rules[number].match.id for number in numbers}))
            raise error
        return [self.rules[int(name.removeprefix("policy"))] for name in matched]

    def _explain(self, error: str) -> str:
        if match := RULE_ERROR.fullmatch(error):
            return f"rule {self.rules[int(match[1])].match.id}: {shorten(match[2])}"
        return shorten(error)


def as_policies(tree: JsonObject) -> cedarpy.PolicySet | None:
    policies = {"staticPolicies": {"rule": {**tree, "effect": "permit"}}, "templates": {}, "templateLinks": []}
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


def describe(principal: Principal, action: str, tags: frozenset[str]) -> str:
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
        return cedarpy.Entities.from_json_str(describe(principal, action, tags))
    except ValueError as error:
        raise EngineError(f"the caller cannot be described to Cedar: {shorten(str(error))}") from None
