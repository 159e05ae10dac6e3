"""A loaded pack: one version of the policy, ready to decide."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from cachetools import LRUCache

from foresign.config import PolicyConfig
from foresign.errors import EngineError
from foresign.facts.fact import FactContext
from foresign.facts.policy_input import Needs, PolicyInput
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.pack_source import PackSource
from foresign.model.principal import Principal
from foresign.policy.cedar.engine import CedarEngine
from foresign.policy.parsed import ParsedPack, parse_pack
from foresign.policy.rules import Engine, Rule

MAX_REMEMBERED = 100_000


class Pack:
    def __init__(self, parsed: ParsedPack, engines: Sequence[Engine]) -> None:
        self.parsed = parsed
        self.source = parsed.source
        self.digest = parsed.source.digest
        self.facts = facts = parsed.facts
        self.engines = engines
        self.profile_of = lru_cache(maxsize=8192)(facts.profile_of)
        self.secret_arguments_of = lru_cache(maxsize=4096)(facts.secret_arguments_of)
        self.spells = lru_cache(maxsize=4096)(self._spells)
        self.may_need: Needs = frozenset().union(*(engine.may_need for engine in engines))
        self._needs: LRUCache[tuple[Principal, Capability], Needs] = LRUCache(MAX_REMEMBERED)
        self._may_run: LRUCache[tuple[Principal, Capability], bool] = LRUCache(MAX_REMEMBERED)

    @classmethod
    async def load(cls, source: PackSource, config: PolicyConfig, *, is_serving: bool = True) -> "Pack":
        parsed = parse_pack(source)
        await asyncio.to_thread(_warm_up, parsed, is_serving=is_serving)
        engines: list[Engine] = []
        if source.ending_in(".cedar"):
            engines.append(await asyncio.to_thread(CedarEngine, parsed.cedar, parsed.facts, config.timeout))
        if parsed.rego.files:
            from foresign.policy.rego.engine import RegoEngine  # OPA's client is slow to import

            engines.append(await RegoEngine.start(parsed.rego, parsed.facts, config))
        return cls(parsed, engines)

    @property
    def rules(self) -> list[Rule]:
        return [rule for engine in self.engines for rule in engine.rules]

    def _spells(self, name: str) -> bool:
        return any(f'"{name}"' in text for text in self.source.files.values())

    def tags_of(self, capability: Capability) -> frozenset[str]:
        return self.profile_of(capability).tags

    async def fact_context_of(self, call: Call, capability: Capability, now: datetime) -> FactContext:
        """With what this pack's rules need to know about the call, none of which is worked out yet."""
        principal, needs = call.caller.principal, self.may_need
        if needs and (known := self._needs.get((principal, capability))) is not None:
            needs = known
        elif needs:
            anything = PolicyInput(principal, capability, self.tags_of(capability), now)
            needs = frozenset().union(*[await engine.needs(anything) for engine in self.engines])
            self._needs[principal, capability] = needs
        return FactContext(call, capability, self.facts, self.profile_of(capability), now, needs)

    async def may_run(self, principal: Principal, capability: Capability, now: datetime) -> bool:
        """False only when every such call is sure to be denied."""
        if (known := self._may_run.get((principal, capability))) is not None:
            return known
        anything = PolicyInput(principal, capability, self.tags_of(capability), now)
        try:
            outlooks = [await engine.outlook(anything) for engine in self.engines]
        except EngineError:
            return True
        always_denies = any(outlook.always_denies for outlook in outlooks)
        answer = any(outlook.may_allow for outlook in outlooks) and not always_denies
        self._may_run[principal, capability] = answer
        return answer

    async def close(self) -> None:
        for engine in self.engines:
            await engine.close()


def _warm_up(parsed: ParsedPack, *, is_serving: bool) -> None:
    """Parse it all. A server also loads the parsers that its facts need, so that no call waits for one."""
    facts, _, _ = parsed.facts, parsed.cedar, parsed.rego
    if is_serving:
        facts.load_parsers()
