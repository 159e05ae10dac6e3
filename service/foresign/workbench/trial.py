"""Judging a call with the gate's own first steps, and with a history that is given rather than stored."""

from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from functools import lru_cache, partial

from foresign.capabilities.arguments import Schema, freeze
from foresign.config import Config
from foresign.errors import ArgumentError, EngineError
from foresign.gate.examiner import Examiner
from foresign.gate.own_files import OwnFiles
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision
from foresign.model.history import NO_HISTORY, History
from foresign.model.principal import Caller, Principal
from foresign.model.text import JsonObject
from foresign.policy.destinations import destinations_of
from foresign.policy.document import EVERYTHING, PROVENANCE, Situation
from foresign.policy.pack import Pack
from foresign.policy.paths import FoundPaths
from foresign.policy.rules import Match


@dataclass(frozen=True)
class Trial:
    principal: Principal
    capability: Capability
    arguments: JsonObject
    now: datetime
    history: History = NO_HISTORY
    """Its counters include this call. One that is left out has counted no other."""
    paths: FoundPaths | None = None

    @property
    def call(self) -> Call:
        return Call(Caller(self.principal, "", "workbench"), self.capability.name, self.arguments, id="")


class Bench:
    def __init__(self, pack: Pack, config: Config) -> None:
        self.pack = pack
        self.config = config
        self._own_files = OwnFiles(config)
        self._schema_of = lru_cache(maxsize=4096)(lambda capability: Schema(capability.input_schema))

    async def judge(self, trial: Trial) -> tuple[Decision, Situation | None]:
        try:
            arguments = freeze(trial.arguments, self.config.limits)
        except ArgumentError as error:
            return Decision.refusal(Cause.INVALID_ARGUMENTS, str(error)), None
        examiner, schema = Examiner(self._own_files, partial(_recall, trial.history)), self._schema_of(trial.capability)
        return await examiner.examine(
            trial.call, arguments, trial.capability, schema, self.pack, trial.now, trial.paths
        )

    async def matches(self, situation: Situation | None) -> list[Match]:
        try:
            return await self.pack.matches(situation) if situation else []
        except EngineError:
            return []  # the decision says why

    async def whole_document(self, trial: Trial, situation: Situation) -> JsonObject:
        """With the parts that no rule reads yet, for someone who is about to write one."""
        declared = self.pack.profile_of(trial.capability).destination_arguments
        whole = replace(situation, needs=EVERYTHING, destinations=destinations_of(trial.arguments, declared))
        return self.pack.document(
            replace(whole, history=await _recall(trial.history, trial.call, self.pack, whole))
        ).as_json()


async def _recall(given: History, _call: Call, pack: Pack, situation: Situation) -> History:
    counted, needs = given.counters or {}, situation.needs
    counters = {
        name: counted.get(name, situation.footprint.on_top_of(name, Decimal(0))) for name in pack.facts.counters
    }
    return History(
        given.tags or frozenset() if "tags" in needs else None,
        counters if "counters" in needs else None,
        given.sightings or {} if needs & PROVENANCE else None,
    )
