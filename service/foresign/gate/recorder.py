"""Steps 4 and 5 of the gate: one transaction that checks a judgement is still current, settles it and records it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import structlog

from foresign.capabilities.registry import Registry
from foresign.config import Config
from foresign.errors import StoreError
from foresign.gate.controls import Controls
from foresign.gate.judgement import Judgement, Receipt, commit
from foresign.gate.memory import Memory
from foresign.gate.traffic import Traffic
from foresign.model.call import Ruling
from foresign.model.decision import Cause, Decision
from foresign.model.history import NO_HISTORY
from foresign.policy.keeper import PackKeeper
from foresign.store.log import Transaction
from foresign.store.store import PATIENCE_SECONDS, Store, Urgency
from foresign.telemetry import Meter

Committed = tuple[Ruling, Receipt | None]

NOT_RECORDED = Decision.refusal(
    Cause.NOT_RECORDED, "the audit log cannot be written, and no call runs without its record"
)

logger = structlog.get_logger()


@dataclass(frozen=True)
class Recorder:
    config: Config
    registry: Registry
    keeper: PackKeeper
    store: Store
    controls: Controls
    memory: Memory
    traffic: Traffic
    meter: Meter
    on_abandoned: Callable[[Receipt], None]
    """Told of a call whose caller left while it was being committed."""

    async def commit(self, judged: Judgement) -> Committed | None:
        """Return None if the judgement has gone stale."""
        urgency = Urgency.ALONE if self.traffic.in_flight == 1 else Urgency.NOW
        started, given_up = time.perf_counter(), False
        written = self.store.write(lambda transaction: None if given_up else self._record(judged, transaction), urgency)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                committed = await asyncio.shield(written)
        except asyncio.CancelledError:
            self._abandon(judged.call.id, written)
            raise
        except (StoreError, TimeoutError) as error:
            given_up = True  # if its turn comes after all, it must not use up an approval or a budget
            self._abandon(judged.call.id, written)
            logger.error("a decision could not be recorded", call=judged.call.id, cause=str(error) or "no answer")
            committed = Ruling(NOT_RECORDED), None
        self.meter.timed("commit", time.perf_counter() - started)
        if committed:
            self._signal(judged, committed[0])
        return committed

    def commit_soon(self, judged: Judgement) -> None:
        self.store.write_soon(partial(self._record, judged))

    def _record(self, judged: Judgement, transaction: Transaction) -> Committed | None:
        call, controls = judged.call, self.controls.within(transaction)
        if judged.binding:
            if not self._still_holds(judged, transaction):
                return None
            if objection := controls.objection(call.caller.principal, judged.binding.capability, transaction.now):
                judged = replace(judged, decision=objection)
        hidden = judged.arguments and controls.hide(call.capability, call.arguments, judged.pack, transaction.keys)
        stored = judged.hiding(hidden) if hidden else judged
        ruling, receipt = commit(transaction, stored, self.config, self.traffic.process)
        if receipt and judged.situation:
            self.memory.remember(transaction, call.caller, judged.pack, judged.situation)
        return ruling, receipt

    def _still_holds(self, judged: Judgement, transaction: Transaction) -> bool:
        call, pack, situation = judged.call, judged.pack, judged.situation
        if pack is not self.keeper.pack or judged.binding is not self.registry.by_name.get(call.capability):
            return False
        if situation is None or situation.history is NO_HISTORY:
            return True
        return situation.history == self.memory.read(transaction.connection, call, pack, situation)

    def _abandon(self, call: str, written: "asyncio.Future[Committed | None]") -> None:
        """The commit outlives its caller, and may yet leave a call to close."""

        def done(_: object) -> None:
            if not written.exception() and (committed := written.result()) and committed[1]:
                self.on_abandoned(committed[1])
            else:
                self.traffic.settle(call)

        self.traffic.claim(call)
        written.add_done_callback(done)

    def _signal(self, judged: Judgement, ruling: Ruling) -> None:
        call, decision = judged.call, ruling.decision
        if not call.dry_run:
            self.meter.decided(self.registry.server_of(call.capability), decision.effect, decision.cause or "")
        names = {"principal": call.caller.principal.id, "capability": call.capability if judged.registered else None}
        # Over stdio these lines end up in a desktop client's files, where the calls that ran are only noise.
        log = logger.debug if ruling.allowed and call.caller.transport == "stdio" else logger.info
        log("decided", call=call.id, decision=decision.effect, record=ruling.record, **names)
