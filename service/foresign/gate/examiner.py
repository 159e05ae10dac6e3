"""Steps 1 to 3 of the gate. They change nothing and run nothing, so the workbench takes them too."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime

from foresign.capabilities.arguments import Frozen, Schema
from foresign.errors import ArgumentError
from foresign.gate.own_files import OwnFiles
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision
from foresign.model.history import History
from foresign.policy.document import FROM_HISTORY, Situation
from foresign.policy.pack import Pack
from foresign.policy.paths import FoundPaths

Recall = Callable[[Call, Pack, Situation], Awaitable[History]]


class Examiner:
    def __init__(self, own_files: OwnFiles, recall: Recall) -> None:
        self._own_files = own_files
        self._recall = recall

    async def examine(
        self,
        call: Call,
        arguments: Frozen,
        capability: Capability,
        schema: Schema,
        pack: Pack,
        now: datetime,
        paths: FoundPaths | None = None,
    ) -> tuple[Decision, Situation | None]:
        """`paths` stands in for a look at the file system, for a call that is judged again later."""
        try:
            if not call.incomplete:
                schema.check(arguments)  # 1
            situation = await pack.situation(call, capability, now, paths)  # 2
            if refusal := self._own_files.refusal(situation, pack):
                return refusal, situation
            if situation.needs & FROM_HISTORY:
                situation = replace(situation, history=await self._recall(call, pack, situation))
            return await pack.decide(situation), situation  # 3
        except ArgumentError as error:
            return Decision.refusal(Cause.INVALID_ARGUMENTS, str(error)), None
