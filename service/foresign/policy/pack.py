"""A loaded pack: one version of the policy, ready to decide.

Each layer is a pack of its own. So is the company's part as a set of layers leaves it, with their `may_add`.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from cachetools import LRUCache

from foresign.config import PolicyConfig
from foresign.errors import EngineError, FileError
from foresign.facts.fact import FactContext
from foresign.facts.facts_file import FactsFile
from foresign.facts.gather import FROM_SIGHTINGS, policy_input_of
from foresign.facts.layer_facts import joined
from foresign.facts.layer_view import seen_with
from foresign.facts.policy_input import Needs, PolicyInput
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.history import History
from foresign.model.pack_source import LAYERS_FOLDER, PackSource
from foresign.model.principal import Principal
from foresign.policy.cedar.engine import CedarEngine
from foresign.policy.layers import LayerQuestion, history_seen_by, layers_over
from foresign.policy.parsed import ParsedPack, parse_pack
from foresign.policy.rules import Engine, Rule

MAX_REMEMBERED = 100_000


class Pack:
    def __init__(
        self, parsed: ParsedPack, engines: Sequence[Engine], layers: Mapping[str, "Pack"], facts: FactsFile
    ) -> None:
        self.parsed = parsed
        self.source = parsed.source
        self.digest = parsed.source.digest
        self.facts = facts
        self.engines = engines
        """Its own, without the layers'."""
        self.layers = layers
        self.all_engines = [*engines, *(engine for layer in layers.values() for engine in layer.engines)]
        self.profile_of = lru_cache(maxsize=8192)(facts.profile_of)
        self.secret_arguments_of = lru_cache(maxsize=4096)(facts.secret_arguments_of)
        self.spells = lru_cache(maxsize=4096)(self._spells)
        self._under = lru_cache(maxsize=256)(self._with_layers)
        self._own_needs: Needs = frozenset().union(*(engine.may_need for engine in engines))
        self.may_need: Needs = self._own_needs.union(*(layer.may_need for layer in layers.values()))
        self._needs: LRUCache[tuple[Principal, Capability], Needs] = LRUCache(MAX_REMEMBERED)
        self._may_run: LRUCache[tuple[Principal, Capability], bool] = LRUCache(MAX_REMEMBERED)

    @classmethod
    async def load(cls, source: PackSource, config: PolicyConfig, *, is_serving: bool = True) -> "Pack":
        parsed = parse_pack(source)
        await asyncio.to_thread(_warm_up, parsed, is_serving=is_serving)
        async with AsyncExitStack() as started:
            layers = {}
            for name, layer in parsed.layers.items():
                layers[name] = cls(layer, await _engines_for(layer, config, is_layer=True), {}, layer.facts)
                started.push_async_callback(layers[name].close)
            pack = cls(parsed, await _engines_for(parsed, config), layers, parsed.facts)
            for engine in pack.engines:
                started.push_async_callback(engine.close)
            pack._refuse_if_a_layer_changes_history()
            started.pop_all()
        return pack

    @property
    def rules(self) -> list[Rule]:
        return [rule for _, rule in self.rules_with_language]

    @property
    def rules_with_language(self) -> list[tuple[str, Rule]]:
        rules = [(engine.language, rule) for engine in self.engines for rule in engine.rules]
        for name, layer in self.layers.items():
            rules += [(language, replace(rule, id=f"{name}/{rule.id}")) for language, rule in layer.rules_with_language]
        return rules

    @property
    def languages(self) -> list[str]:
        return sorted({engine.language for engine in self.all_engines})

    def _refuse_if_a_layer_changes_history(self) -> None:
        """Once any rule asks what is untrusted, more calls count as such, and the company's rules would notice."""
        reads_it = self.layers and self.facts.tracks_trust and self._own_needs & {"tags", *FROM_SIGHTINGS}
        if reads_it and not FactsFile.of(self.source.company).tracks_trust:
            problem = "a layer asks what is untrusted, which would change the history that the company's rules read"
            advice = 'have a rule or a comment of the company\'s name "untrusted", in double quotes, to agree to that'
            raise FileError(self.source.folder / LAYERS_FOLDER, problem, advice=advice)

    def _spells(self, name: str) -> bool:
        return any(f'"{name}"' in text for text in self.source.files.values())

    def under(self, layers: Mapping[str, bool]) -> "Pack":
        """The company's rules with those layers' counters, and with the additions of those that surely apply."""
        return self._under(tuple(layers.items())) if layers else self

    def _with_layers(self, layers: tuple[tuple[str, bool], ...]) -> "Pack":
        tables = [(self.parsed.layers[name].tables, is_sure) for name, is_sure in layers]
        additions = [own.added for own, is_sure in tables if is_sure and own.added]
        additions += [{"counters": own.counters} for own, _ in tables if own.counters]
        if not additions:
            return self
        facts = joined(self.facts, additions)
        engines = [engine if facts.data is self.facts.data else engine.seeing(facts.data) for engine in self.engines]
        return Pack(self.parsed, engines, {}, facts)

    def find_layers(self, context: FactContext) -> None:
        """It may look at the machine, for the call's repository."""
        context.layers = layers_over(context, self.facts.layers)
        company = self.under(context.layers)
        context.switch_to(company.facts, company.profile_of(context.capability))

    async def needs_of_layers(self, context: FactContext) -> dict[str, Needs]:
        """The context then needs what they do, and what the company's rules do with their additions."""
        question = context.call.caller.principal, context.capability, context.now
        needs = {name: await self.layers[name].needs_for(*question) for name in context.layers}
        context.needs = (await self.under(context.layers).needs_for(*question)).union(*needs.values())
        return needs

    def gather_for_layers(self, context: FactContext, needs: Mapping[str, Needs]) -> None:
        context.as_layers_see_it = {name: seen_with(context, self.layers[name].facts, needs[name]) for name in needs}

    def questions_of(self, context: FactContext, history: History) -> tuple[PolicyInput, list[LayerQuestion]]:
        """What the company's rules see of a call, and what each layer's do."""
        policy_input = policy_input_of(context, history)
        if not context.layers:
            return policy_input, []
        counters = {key: None for name in context.layers for key in self.parsed.layers[name].tables.counters}
        layers = [
            LayerQuestion(
                name, self.layers[name].engines, policy_input_of(twin, history_seen_by(name, history, counters))
            )
            for name, twin in context.as_layers_see_it.items()
        ]
        return replace(policy_input, history=history_seen_by(None, history, counters)), layers

    def tags_of(self, capability: Capability) -> frozenset[str]:
        return self.profile_of(capability).tags

    async def fact_context_of(self, call: Call, capability: Capability, now: datetime) -> FactContext:
        """With what this pack's rules need to know about the call, none of which is worked out yet."""
        needs = await self.needs_for(call.caller.principal, capability, now)
        return FactContext(call, capability, self.facts, self.profile_of(capability), now, needs)

    async def needs_for(self, principal: Principal, capability: Capability, now: datetime) -> Needs:
        if not self._own_needs:
            return self._own_needs
        if (needs := self._needs.get((principal, capability))) is None:
            anything = PolicyInput(principal, capability, self.tags_of(capability), now)
            needs = frozenset().union(*[await engine.needs(anything) for engine in self.engines])
            self._needs[principal, capability] = needs
        return needs

    async def may_run(self, principal: Principal, capability: Capability, now: datetime) -> bool:
        """False only when every such call is sure to be denied."""
        if (known := self._may_run.get((principal, capability))) is not None:
            return known
        anything = PolicyInput(principal, capability, self.tags_of(capability), now)
        theirs = {name: terms for name, terms in self.facts.layers.items() if terms.is_for(principal)}
        always = {name: True for name, terms in theirs.items() if terms.repositories is None}
        variants = {self.under(always), self.under(dict.fromkeys(theirs, True))}
        try:
            answer = any([await _may_allow(variant.engines, anything) for variant in variants])
            for engine in (engine for name in always for engine in self.layers[name].engines):
                answer = answer and not (await engine.outlook(anything)).always_denies
        except EngineError:
            return True
        self._may_run[principal, capability] = answer
        return answer

    async def close(self) -> None:
        for engine in self.all_engines:
            await engine.close()


async def _may_allow(engines: Sequence[Engine], anything: PolicyInput) -> bool:
    outlooks = [await engine.outlook(anything) for engine in engines]
    return any(outlook.may_allow for outlook in outlooks) and not any(outlook.always_denies for outlook in outlooks)


async def _engines_for(parsed: ParsedPack, config: PolicyConfig, *, is_layer: bool = False) -> list[Engine]:
    engines: list[Engine] = []
    if parsed.source.company.ending_in(".cedar"):
        engines.append(await asyncio.to_thread(CedarEngine, parsed.cedar, parsed.facts, config.timeout))
    if parsed.rego.files:
        from foresign.policy.rego.engine import RegoEngine  # OPA's client is slow to import

        engines.append(await RegoEngine.start(parsed.rego, parsed.facts, config, is_layer=is_layer))
    return engines


def _warm_up(parsed: ParsedPack, *, is_serving: bool) -> None:
    """Parse it all. A server also loads the parsers that its facts need, so that no call waits for one."""
    facts, _, _ = parsed.facts, parsed.cedar, parsed.rego
    for layer in parsed.layers.values():
        layer.refuse_allow_rules()
    if is_serving:
        facts.load_parsers()
