"""The one call site of every handler. import-linter lets only the gate import it."""

from dataclasses import replace

import structlog

from foresign.errors import HandlerError, OutcomeUnknownError
from foresign.model.call import Call, Channel, Outcome, RelayChannel, Status
from foresign.model.text import JsonObject
from foresign.support.telemetry import describe_bug
from foresign.tools.binding import Binding

logger = structlog.get_logger()


async def invoke(binding: Binding, call: Call, channel: Channel) -> Outcome:
    witness = _Witness(channel)
    try:
        result = await binding._handler(call, witness)  # noqa: SLF001
        outcome = Outcome(Status.ERROR if result.get("isError") else Status.OK, result)
    except HandlerError as error:
        outcome = Outcome.of(error)
    except Exception as error:
        logger.error("a handler failed unexpectedly", call=call.id, **describe_bug(error))
        outcome = Outcome.of(OutcomeUnknownError("the handler failed unexpectedly"))
    return replace(outcome, answers=tuple(witness.answers)) if witness.answers else outcome


class _Witness(RelayChannel):
    """Of the caller's answers, a handler gets only those that it asked for. They go in the outcome's record."""

    def __init__(self, caller: Channel) -> None:
        super().__init__(caller)
        self.wants_progress = caller.wants_progress
        self.answers: list[JsonObject] = []

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self._caller.progress(progress, total, message)

    async def ask(self, questions: dict[str, JsonObject]) -> dict[str, JsonObject]:
        answers = {key: it for key, it in (await super().ask(questions)).items() if key in questions}
        self.answers += [{"method": questions[key].get("method"), "answer": it} for key, it in answers.items()]
        return answers
