"""Steps 6 and 7 of the gate: call the handler, and record what came of it."""

import asyncio
import time
from functools import partial
from hashlib import sha256

import structlog

from foresign.capabilities.invoke import invoke
from foresign.config import AuditConfig
from foresign.errors import HandlerError, OutcomeUnknownError
from foresign.gate.judgement import Receipt
from foresign.gate.traffic import Traffic
from foresign.model.call import Channel, Outcome, Status, text_result
from foresign.model.text import to_json
from foresign.store.log import Job, Transaction
from foresign.store.processes import has_outcome
from foresign.store.store import Store, Urgency
from foresign.telemetry import Meter, describe_bug

RETRY_SECONDS = 0.5
MAY_HAVE_RUN = "it may have had its effect, so check before you repeat it"

logger = structlog.get_logger()


class Dispatcher:
    def __init__(self, store: Store, config: AuditConfig, traffic: Traffic, meter: Meter) -> None:
        self._store = store
        self._config = config
        self._traffic = traffic
        self._meter = meter

    async def dispatch(self, receipt: Receipt, channel: Channel) -> Outcome:
        started = time.perf_counter()
        try:
            result = await invoke(receipt.binding, receipt.call, channel)
            outcome = Outcome(Status.ERROR if result.get("isError") else Status.OK, result)
        except HandlerError as error:
            outcome = _failure(error)
        except asyncio.CancelledError:
            self._record(receipt, _failure(OutcomeUnknownError("the call was cancelled while it ran")), started)
            raise
        except Exception as error:
            logger.error("a handler failed unexpectedly", call=receipt.call.id, **describe_bug(error))
            outcome = _failure(OutcomeUnknownError("the handler failed unexpectedly"))
        self._record(receipt, outcome, started)
        return outcome

    def abandon(self, receipt: Receipt) -> None:
        """Close a call that was given up between its commit and its dispatch."""
        self._record(receipt, _failure(HandlerError("the call was given up, and not sent")), time.perf_counter())

    def _record(self, receipt: Receipt, outcome: Outcome, started: float) -> None:
        """Queues the record without awaiting anything, so no cancellation can come between."""
        call, hidden, seconds = receipt.call, receipt.hidden, time.perf_counter() - started
        result = to_json(hidden.scrub(outcome.result) if hidden else outcome.result)
        fields = {
            "call": call.id,
            "principal": call.caller.principal.id,
            "capability": call.capability,
            "status": outcome.status,
            "duration_ms": round(seconds * 1000, 3),
        }
        details = {"result": result}
        if len(result) > self._config.max_result_bytes:
            details = {"result_digest": to_json({"sha256": sha256(result.encode()).hexdigest(), "bytes": len(result)})}
        self._meter.timed("handler", seconds)
        self._meter.finished(receipt.binding.capability.server, outcome.status)
        now = self._store.log.clock()
        self._write(call.id, lambda transaction: transaction.append("outcome", fields, details, time=now))

    def _write(self, call: str, job: Job[object], *, again: bool = False) -> None:
        """Tries until it is on disk. No call starts while the log is down, so few can be waiting."""

        def unless_written(transaction: Transaction) -> object:
            return has_outcome(transaction, call) or job(transaction)  # a commit that seemed to fail may not have

        def done(written: "asyncio.Future[object]") -> None:
            if not written.exception():
                self._traffic.settle(call)
                return
            if not again:
                logger.error("an outcome could not be recorded yet", call=call, cause=str(written.exception()))
            asyncio.get_running_loop().call_later(RETRY_SECONDS, partial(self._write, call, job, again=True))

        self._store.write(unless_written if again else job, Urgency.LATER).add_done_callback(done)


def _failure(error: HandlerError) -> Outcome:
    if isinstance(error, OutcomeUnknownError):
        return Outcome(Status.UNKNOWN, text_result(f"{error}; {MAY_HAVE_RUN}", is_error=True), error)
    return Outcome(Status.ERROR, text_result(str(error), is_error=True), error)
