"""Getting a call's records to the disk, whatever becomes of its caller meanwhile. It decides nothing."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import structlog

from foresign.config import AuditConfig
from foresign.errors import HandlerError, StoreError
from foresign.gate.admission import Admission
from foresign.gate.controls import Secrets
from foresign.gate.records import Draft, outcome_details
from foresign.gate.redaction import Masking, Redactor
from foresign.model.call import Call, Outcome, Ruling
from foresign.model.decision import Cause, Decision
from foresign.model.secrets import Hidden
from foresign.model.text import JsonObject, is_large
from foresign.store.log import Job, Transaction
from foresign.store.processes import has_outcome
from foresign.store.store import TIMEOUT_SECONDS, Store, Urgency
from foresign.support.offload import Offloader
from foresign.support.telemetry import Meter, describe_bug
from foresign.tools.binding import Binding

RETRY_SECONDS = 0.5
NOT_RECORDED = Decision.refusal(
    Cause.NOT_RECORDED, "the audit log cannot be written, and no call runs without its record"
)

logger = structlog.get_logger()


@dataclass(eq=False)
class Permit:
    """Shows that a ruling to run this call is on disk. Only the gate's transaction makes one."""

    call: Call
    binding: Binding
    hidden: Hidden | None
    secrets: Secrets
    redactor: Redactor
    issued: float = field(default_factory=time.perf_counter)
    is_closed: bool = False
    may_repeat_secret: bool = False
    """Its call had a secret that this process does not know, so its result cannot be stored."""


Authorized = tuple[Ruling, Permit | None]
DecisionListener = Callable[[Draft, Ruling], None]
"""It is shown each ruling afterwards, and has no say."""


class Commit:
    """A ruling on its way to the disk."""

    def __init__(self, draft: Draft, job: Job[Authorized | None], store: Store, urgency: Urgency) -> None:
        self.draft = draft
        self.started = time.perf_counter()
        self.is_given_up = False
        self.written = store.write(lambda transaction: None if self.is_given_up else job(transaction), urgency)


class Recorder:
    def __init__(
        self,
        store: Store,
        config: AuditConfig,
        admission: Admission,
        offloader: Offloader,
        meter: Meter,
        listener: DecisionListener | None,
    ) -> None:
        self._store = store
        self._config = config
        self._admission = admission
        self._offloader = offloader
        self._meter = meter
        self._listener = listener
        self._preparing: set[asyncio.Task[None]] = set()

    def queue(self, draft: Draft, job: Job[Authorized | None]) -> Commit:
        is_alone = self._admission.in_flight == 1 and not draft.is_large
        commit = Commit(draft, job, self._store, Urgency.ALONE if is_alone else Urgency.NOW)
        if self._listener:  # by way of the loop, so that no fault of its own can reach the call
            commit.written.add_done_callback(partial(_show, self._listener, draft))
        return commit

    async def ruling(self, commit: Commit) -> Authorized | None:
        """Wait until it is on disk. If it does not get there, the call is denied."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                authorized = await asyncio.shield(commit.written)
        except asyncio.CancelledError:
            self._abandon(commit)
            raise
        except (StoreError, TimeoutError) as error:
            commit.is_given_up = True  # if its turn comes after all, it must not use up an approval or a budget
            self._abandon(commit)
            logger.error("a decision could not be recorded", call=commit.draft.call.id, cause=str(error) or "no answer")
            authorized = Ruling(NOT_RECORDED), None
        if authorized:
            self._meter.timed("commit", time.perf_counter() - commit.started)
            self._announce(commit.draft, authorized[0])
        return authorized

    def close(self, permit: Permit, outcome: Outcome) -> None:
        """Record what came of a permit. It awaits nothing, so no cancellation can come between."""
        if permit.is_closed:
            raise ValueError("a permit is completed once")
        permit.is_closed = True
        self._record_outcome(permit, outcome)
        if not permit.call.enforcer:
            self._admission.leave(permit.call.id)

    async def flush(self) -> None:
        """Wait for the outcomes so far. If the log is down, they are still being tried."""
        if self._preparing:
            await asyncio.wait(self._preparing)
        with suppress(StoreError):
            await self._store.write(lambda _: None)

    async def drain(self) -> None:
        await asyncio.gather(*self._preparing)

    def _record_outcome(self, permit: Permit, outcome: Outcome) -> None:
        call, seconds, now = permit.call, time.perf_counter() - permit.issued, self._store.log.clock()
        fields: JsonObject = {
            "call": call.id,
            "principal": call.caller.principal.id,
            "capability": call.capability,
            "status": outcome.status,
            **({} if call.unpermitted else {"duration_ms": round(seconds * 1000, 3)}),
        }
        if (redactor := permit.redactor).withheld_status:
            fields |= {"withheld": True, "status": redactor.withheld_status}
        elif redactor.classes or redactor.counts:
            fields["redacted"] = dict(redactor.counts)
        self._meter.timed("handler", seconds)
        self._meter.finished(permit.binding.capability.server, outcome.status)
        self._admission.owe(call.id)

        def details() -> dict[str, str]:
            try:
                if permit.may_repeat_secret:
                    return outcome_details(outcome, Hidden({}, ()), Masking(), 0, self._store.log.keys)
                masking, max_bytes = permit.secrets.masking, self._config.max_result_bytes
                return outcome_details(outcome, permit.hidden, masking, max_bytes, self._store.log.keys)
            except Exception as error:  # that the call ended still belongs in the log
                logger.error("a result could not be put in its record", call=call.id, **describe_bug(error))
                return {}

        def write(details: dict[str, str]) -> None:
            self._keep_writing(call.id, lambda transaction: transaction.append("outcome", fields, details, time=now))

        async def write_when_ready() -> None:
            write(await self._offloader.run(call.caller.principal.id, details))

        if is_large([outcome.result, outcome.answers, permit.hidden and permit.hidden.values]):
            self._preparing.add(task := asyncio.create_task(write_when_ready()))
            task.add_done_callback(self._preparing.discard)
        else:
            write(details())

    def _keep_writing(self, call: str, job: Job[object], *, again: bool = False) -> None:
        """Tries until it is on disk. No call starts while the log is down, so few can be waiting."""

        def unless_written(transaction: Transaction) -> object:
            return has_outcome(transaction, call) or job(transaction)  # a commit that seemed to fail may not have

        def done(written: "asyncio.Future[object]") -> None:
            if not written.exception():
                self._admission.discharge(call)
                return
            if not again:
                logger.error("an outcome could not be recorded yet", call=call, cause=str(written.exception()))
            asyncio.get_running_loop().call_later(RETRY_SECONDS, partial(self._keep_writing, call, job, again=True))

        self._store.write(unless_written if again else job, Urgency.LATER).add_done_callback(done)

    def _abandon(self, commit: Commit) -> None:
        """The commit outlives its caller, and may yet make a permit that nobody will use."""
        call, written = commit.draft.call.id, commit.written

        def done(_: object) -> None:
            if not written.exception() and (authorized := written.result()) and (permit := authorized[1]):
                self._record_outcome(permit, Outcome.of(HandlerError("the call was given up, and not sent")))
            self._admission.discharge(call)

        self._admission.owe(call)
        written.add_done_callback(done)

    def _announce(self, draft: Draft, ruling: Ruling) -> None:
        call, decision = draft.call, ruling.decision
        if not (call.dry_run or (draft.stored and ruling.allowed)):
            self._meter.decided(draft.server, decision.effect, decision.cause or "")
        names = {"principal": call.caller.principal.id, "capability": call.capability if draft.is_registered else None}
        # Over stdio these lines end up in a desktop client's files, where the calls that ran are only noise.
        log = logger.debug if ruling.allowed and call.caller.transport == "stdio" else logger.info
        log("decided", call=call.id, decision=decision.effect, record=ruling.record, **names)


def _show(listener: DecisionListener, draft: Draft, written: "asyncio.Future[Authorized | None]") -> None:
    if not written.exception() and (authorized := written.result()):
        listener(draft, authorized[0])
