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
    recorder = _AnswerRecorder(channel)
    try:
        result = await binding._handler(call, recorder)  # noqa: SLF001
        outcome = Outcome(Status.ERROR if result.get("isError") else Status.OK, result)
    except HandlerError as error:
        outcome = Outcome.of(error)
    except Exception as error:
        logger.error("a handler failed unexpectedly", call=call.id, **describe_bug(error))
        outcome = Outcome.of(OutcomeUnknownError("the handler failed unexpectedly"))
    return replace(outcome, answers=tuple(recorder.answers)) if recorder.answers else outcome


class _AnswerRecorder(RelayChannel):
    """Of the caller's answers, a handler gets only those that it asked for. They go in the outcome's record."""

    def __init__(self, caller: Channel) -> None:
        super().__init__(caller)
        self.wants_progress = caller.wants_progress
        self.answers: list[JsonObject] = []

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self._caller.progress(progress, total, message)

    async def ask(self, questions: dict[str, JsonObject]) -> dict[str, JsonObject]:
        answers = {key: answer for key, answer in (await super().ask(questions)).items() if key in questions}
        self.answers += [{"method": questions[key].get("method"), "answer": answer} for key, answer in answers.items()]
        return answers
