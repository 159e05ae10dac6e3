"""Judging a call as the gate's steps 2 to 7 do, with a history that is given rather than stored."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from foresign.config import Config
from foresign.errors import ArgumentError, EngineError
from foresign.facts.fact import FactContext
from foresign.facts.gather import EVERYTHING, FROM_HISTORY, gather, policy_input_of
from foresign.facts.machine import Recorded
from foresign.gate.history.rules import history_of
from foresign.gate.own_files import OwnFiles
from foresign.gate.redaction import as_enforceable
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision
from foresign.model.history import NO_HISTORY, History, HistoryDelta
from foresign.model.pack_source import PackSource
from foresign.model.principal import Caller, Principal
from foresign.model.text import JsonObject
from foresign.policy.decide import decide, matches_of
from foresign.policy.pack import Pack
from foresign.policy.rules import Match
from foresign.tools.schema import Schema, fitted, other_reading


@dataclass(frozen=True)
class Trial:
    principal: Principal
    capability: Capability
    arguments: JsonObject
    now: datetime
    history: History = NO_HISTORY
    """Its counters include this call. One that is left out has counted no other."""
    observed: Mapping[str, Any] = field(default_factory=dict)
    """What the machine showed, such as where its paths led. What is left out is looked up here."""
    scope: str = ""
    assumed_facts: Mapping[str, Any] = field(default_factory=dict)
    """They replace those that are worked out. None takes one away."""
    live: Call | None = None
    """The call as it came to the gate, with what its enforcer and its plan said."""

    @property
    def call(self) -> Call:
        if self.live:
            return replace(self.live, arguments=self.arguments)
        return Call(Caller(self.principal, self.scope, "workbench"), self.capability.name, self.arguments, id="")


class OfflineJudge:
    def __init__(self, pack: Pack, config: Config) -> None:
        self.pack = pack
        self.config = config
        self._own_files = OwnFiles(config)
        self._schema_of = lru_cache(maxsize=4096)(lambda capability: Schema(capability.input_schema))

    async def judge(self, trial: Trial) -> tuple[Decision, FactContext | None]:
        try:
            self.config.limits.freeze(trial.arguments)
            schema = self._schema_of(trial.capability)
            if converted := fitted(trial.arguments, schema, trial.capability.server, self.config):
                trial = replace(trial, arguments=converted.value)
            gather(subject := await self.fact_context_of(trial))
            if refusal := self._own_files.refusal(subject, self.pack):
                return refusal, subject
        except ArgumentError as error:
            return Decision.refusal(Cause.INVALID_ARGUMENTS, str(error)), None
        policy_input = policy_input_of(subject, _as_given(subject, trial.history))
        if trial.assumed_facts:
            facts = {name: it for name, it in {**policy_input.facts, **trial.assumed_facts}.items() if it is not None}
            policy_input = replace(policy_input, facts=facts)
        return as_enforceable(await decide(self.pack, policy_input), subject.call), subject

    async def fact_context_of(self, trial: Trial) -> FactContext:
        subject = await self.pack.fact_context_of(trial.call, trial.capability, trial.now)
        unpacked = other_reading(trial.arguments, trial.capability.shape, self.config.limits)
        subject.unpacked, subject.machine = unpacked, Recorded(trial.observed, otherwise=subject.machine)
        return subject

    async def matches(self, trial: Trial, subject: FactContext | None) -> list[Match]:
        readings = policy_input_of(subject, _as_given(subject, trial.history)).readings if subject else []
        try:
            return list(dict.fromkeys([match for it in readings for match in await matches_of(self.pack, it)]))
        except EngineError:
            return []  # the decision says why

    async def whole_document(self, trial: Trial) -> JsonObject:
        """With the parts that no rule reads yet, for someone who is about to write one."""
        subject = await self.fact_context_of(trial)
        subject.needs = EVERYTHING
        gather(subject)
        return policy_input_of(subject, _as_given(subject, trial.history)).as_document(self.pack.facts.data)


@asynccontextmanager
async def offline_judge(source: PackSource, config: Config) -> AsyncIterator[OfflineJudge]:
    """It keeps away from a shared OPA, which holds the pack in force under the same names."""
    pack = await Pack.load(source, config.policy.model_copy(update={"opa_url": None}))
    try:
        yield OfflineJudge(pack, config)
    finally:
        await pack.close()


def _as_given(subject: FactContext, given: History) -> History:
    if not subject.needs & FROM_HISTORY:
        return NO_HISTORY
    history = history_of(subject, HistoryDelta(given.tags or frozenset()), given.sightings or {})
    counters = history.counters and {
        name: (given.counters or {}).get(name, it) for name, it in history.counters.items()
    }
    return replace(history, counters=counters)
