"""Steps 6 and 7 of the gate: call the handler, and record what came of it."""

import asyncio
import time
from hashlib import sha256

import structlog

from foresign.capabilities.invoke import invoke
from foresign.config import AuditConfig
from foresign.errors import HandlerError, OutcomeUnknownError
from foresign.gate.judgement import Receipt
from foresign.model.call import Channel, Outcome, Status, text_result
from foresign.model.text import to_json
from foresign.store.store import Store
from foresign.telemetry import describe_bug

MAY_HAVE_RUN = "it may have had its effect, so check before you repeat it"

logger = structlog.get_logger()


class Dispatcher:
    def __init__(self, store: Store, config: AuditConfig) -> None:
        self._store = store
        self._config = config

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
        """Close a call whose caller left between its commit and its dispatch."""
        self._record(receipt, _failure(HandlerError("the caller left, so the call was not sent")), time.perf_counter())

    def _record(self, receipt: Receipt, outcome: Outcome, started: float) -> None:
        """Queues the record without awaiting anything, so no cancellation can come between."""
        call, hidden = receipt.call, receipt.hidden
        result = to_json(hidden.scrub(outcome.result) if hidden else outcome.result)
        fields = {
            "call": call.id,
            "principal": call.caller.principal.id,
            "capability": call.capability,
            "status": outcome.status,
            "duration_ms": round((time.perf_counter() - started) * 1000, 3),
        }
        details = {"result": result}
        if len(result) > self._config.max_result_bytes:
            details = {"result_digest": to_json({"sha256": sha256(result.encode()).hexdigest(), "bytes": len(result)})}
        now = self._store.log.clock()
        self._store.write_soon(lambda transaction: transaction.append("outcome", fields, details, time=now))


def _failure(error: HandlerError) -> Outcome:
    if isinstance(error, OutcomeUnknownError):
        return Outcome(Status.UNKNOWN, text_result(f"{error}; {MAY_HAVE_RUN}", is_error=True), error)
    return Outcome(Status.ERROR, text_result(str(error), is_error=True), error)
