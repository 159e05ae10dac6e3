"""A loaded pack: one version of the policy, ready to decide."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from foresign.config import PolicyConfig
from foresign.errors import EngineError
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision
from foresign.model.principal import Principal
from foresign.model.text import JsonObject
from foresign.policy.cedar.engine import CedarEngine
from foresign.policy.document import Document, Situation
from foresign.policy.facts_file import FactsFile
from foresign.policy.paths import find_paths
from foresign.policy.rules import Engine, Match, Rule, combine
from foresign.policy.source import PackSource

MAX_REMEMBERED = 100_000


class Pack:
    def __init__(self, source: PackSource, facts: FactsFile, engines: Sequence[Engine]) -> None:
        self.source = source
        self.digest = source.digest
        self.facts = facts
        self.engines = engines
        self.tags_of = lru_cache(maxsize=4096)(facts.tags_of)
        self.path_arguments_of = lru_cache(maxsize=4096)(facts.path_arguments_of)
        self._may_run: dict[tuple[Principal, Capability], bool] = {}

    @classmethod
    async def load(cls, source: PackSource, config: PolicyConfig) -> "Pack":
        facts = FactsFile.of(source)
        engines: list[Engine] = []
        if source.ending_in(".cedar"):
            engines.append(CedarEngine(source))
        if source.ending_in(".rego"):
            from foresign.policy.rego.engine import RegoEngine  # OPA's client is slow to import

            engines.append(await RegoEngine.start(source, config))
        return cls(source, facts, engines)

    @property
    def rules(self) -> list[Rule]:
        return [rule for engine in self.engines for rule in engine.rules]

    def situation(
        self, principal: Principal, capability: Capability, arguments: JsonObject, now: datetime
    ) -> Situation:
        """Gather what this pack needs to know about a call. Raises `ArgumentError`."""
        paths = find_paths(capability, arguments, self.path_arguments_of(capability))
        return Situation(principal, capability, arguments, now, paths)

    def document(self, situation: Situation) -> Document:
        return Document(situation, self.facts, self.tags_of(situation.capability))

    async def matches(self, situation: Situation) -> list[Match]:
        document = self.document(situation)
        return [match for engine in self.engines for match in await engine.matches(document)]

    async def decide(self, situation: Situation) -> Decision:
        try:
            return combine(await self.matches(situation), situation.capability.name)
        except EngineError as error:
            return Decision.refusal(Cause.POLICY_ERROR, f"the policy could not be evaluated: {error.message}")

    async def may_run(self, principal: Principal, capability: Capability, now: datetime) -> bool:
        """False only when every such call is sure to be denied."""
        if (known := self._may_run.get((principal, capability))) is not None:
            return known
        document = self.document(Situation(principal, capability, {}, now))
        try:
            outlooks = [await engine.outlook(document) for engine in self.engines]
        except EngineError:
            return True
        if len(self._may_run) >= MAX_REMEMBERED:
            self._may_run.clear()
        answer = any(it.may_allow for it in outlooks) and not any(it.always_denies for it in outlooks)
        self._may_run[principal, capability] = answer
        return answer

    async def close(self) -> None:
        for engine in self.engines:
            await engine.close()
