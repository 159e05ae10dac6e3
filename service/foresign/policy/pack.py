"""A loaded pack: one version of the policy, ready to decide."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from foresign.config import PolicyConfig
from foresign.errors import ArgumentError, EngineDownError, EngineError
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision
from foresign.model.history import Footprint
from foresign.model.principal import Principal
from foresign.policy.cedar.engine import CedarEngine
from foresign.policy.destinations import destinations_of
from foresign.policy.document import PROVENANCE, Document, Needs, Situation
from foresign.policy.facts_file import MAX_AMOUNT, FactsFile
from foresign.policy.paths import FoundPaths, find_paths
from foresign.policy.rules import Engine, Match, Rule, combine
from foresign.policy.source import PackSource

MAX_REMEMBERED = 100_000


def _remember(answers: dict[Any, Any], question: object, answer: object) -> None:
    if len(answers) >= MAX_REMEMBERED:
        answers.clear()
    answers[question] = answer


class Pack:
    def __init__(self, source: PackSource, facts: FactsFile, engines: Sequence[Engine]) -> None:
        self.source = source
        self.digest = source.digest
        self.facts = facts
        self.engines = engines
        self.profile_of = lru_cache(maxsize=4096)(facts.profile_of)
        self.secret_arguments_of = lru_cache(maxsize=4096)(facts.secret_arguments_of)
        self.spells = lru_cache(maxsize=4096)(self._spells)
        self.may_need: Needs = frozenset().union(*(engine.may_need for engine in engines))
        self._needs: dict[tuple[Principal, Capability], Needs] = {}
        self._may_run: dict[tuple[Principal, Capability], bool] = {}

    @classmethod
    async def load(cls, source: PackSource, config: PolicyConfig) -> "Pack":
        facts = FactsFile.of(source)
        engines: list[Engine] = []
        if source.ending_in(".cedar"):
            engines.append(await asyncio.to_thread(CedarEngine, source, config.timeout))
        if source.ending_in(".rego"):
            from foresign.policy.rego.engine import RegoEngine  # OPA's client is slow to import

            engines.append(await RegoEngine.start(source, config))
        return cls(source, facts, engines)

    @property
    def rules(self) -> list[Rule]:
        return [rule for engine in self.engines for rule in engine.rules]

    def _spells(self, name: str) -> bool:
        return any(f'"{name}"' in text for text in self.source.files.values())

    def tags_of(self, capability: Capability) -> frozenset[str]:
        return self.profile_of(capability).tags

    async def situation(
        self, call: Call, capability: Capability, now: datetime, paths: FoundPaths | None = None
    ) -> Situation:
        """Gather what this pack needs to know about a call, apart from history. Raises `ArgumentError`."""
        principal, arguments, profile = call.caller.principal, call.arguments, self.profile_of(capability)
        paths = paths or find_paths(capability, arguments, profile.path_arguments)
        needs = await self._needs_for(principal, capability, now) if self.may_need else self.may_need
        destinations = destinations_of(arguments, profile.destination_arguments) if needs & PROVENANCE else ()
        return Situation(
            principal, capability, arguments, now, paths, needs, self.footprint(call, capability), destinations
        )

    def footprint(self, call: Call, capability: Capability) -> Footprint:
        profile, amounts = self.profile_of(capability), {}
        for name, counter in profile.counters.items():
            if (amount := counter.amount_in(call.arguments)) is not None:
                amounts[name] = amount
            elif not call.incomplete:
                raise ArgumentError(
                    f"{counter.sum} must be a number from 0 to {MAX_AMOUNT:.0e}, for the counter {name}"
                )
        return Footprint(profile.tags, amounts)

    async def _needs_for(self, principal: Principal, capability: Capability, now: datetime) -> Needs:
        if (needs := self._needs.get((principal, capability))) is None:
            document = self.document(Situation(principal, capability, {}, now))
            needs = frozenset().union(*[await engine.needs(document) for engine in self.engines])
            _remember(self._needs, (principal, capability), needs)
        return needs

    def document(self, situation: Situation) -> Document:
        return Document(situation, self.facts, self.tags_of(situation.capability))

    async def matches(self, situation: Situation) -> list[Match]:
        document = self.document(situation)
        return [match for engine in self.engines for match in await engine.matches(document)]

    async def decide(self, situation: Situation) -> Decision:
        try:
            return combine(await self.matches(situation), situation.capability.name)
        except EngineError as error:
            cause = Cause.ENGINE_DOWN if isinstance(error, EngineDownError) else Cause.POLICY_ERROR
            return Decision.refusal(cause, f"the policy could not be evaluated: {error.message}")

    async def may_run(self, principal: Principal, capability: Capability, now: datetime) -> bool:
        """False only when every such call is sure to be denied."""
        if (known := self._may_run.get((principal, capability))) is not None:
            return known
        document = self.document(Situation(principal, capability, {}, now))
        try:
            outlooks = [await engine.outlook(document) for engine in self.engines]
        except EngineError:
            return True
        answer = any(it.may_allow for it in outlooks) and not any(it.always_denies for it in outlooks)
        _remember(self._may_run, (principal, capability), answer)
        return answer

    async def close(self) -> None:
        for engine in self.engines:
            await engine.close()
