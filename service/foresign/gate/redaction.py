"""Masking all that a call gives its caller: its result, its error, and what it says while it runs."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import jsonschema_rs
import structlog

from foresign.errors import HandlerError, ProtocolError, ScanError
from foresign.facts.sensitive.scanner import CREDENTIAL, Detectors, Masked, Scanner
from foresign.model.call import Channel, Outcome, RelayChannel, Status, text_result
from foresign.model.capability import Capability
from foresign.model.definition import tidy
from foresign.model.text import JsonObject, is_large
from foresign.support.known_secrets.files import Search, TooMuchError
from foresign.support.known_secrets.matching import KnownSecrets
from foresign.support.offload import Offloader
from foresign.support.telemetry import describe_bug
from foresign.tools.repairs import in_a_known_draft, output_fault

# The protocol's own words, which a mask would make unreadable; and encoded bytes, which it could only corrupt.
FIXED = frozenset({"type", "role", "mimeType", "audience", "level", "mode", "method", "blob"})
# Under these, keys and values are all the upstream's own.
FREE_FORM = frozenset({"structuredContent", "_meta", "data", "input", "metadata"})
ENDINGS = {Status.OK: "ran and succeeded", Status.ERROR: "ran and failed", Status.UNKNOWN: "may have had its effect"}
MAX_WAITING = 100

logger = structlog.get_logger()


@dataclass(frozen=True)
class Masking:
    """Secrets that are known by their value, and then whatever a scanner finds."""

    known: tuple[KnownSecrets, ...] = ()
    scanner: Scanner | None = None

    def mask(self, value: Any, *, shows_syntax: bool = False) -> Masked:
        found: list[str] = []
        for secrets in self.known:
            value, finds = secrets.mask(value, shows_syntax=shows_syntax)
            found += finds
        masked = self.scanner.mask(value, shows_syntax=shows_syntax) if self.scanner else Masked(value)
        if found:
            masked.counts[CREDENTIAL] += len(found)
            masked.finds.update(found)
        return masked


@dataclass(eq=False)
class Redactor:
    """For one call. Every call has one, as Foresign's own secrets are masked even where no rule names a class."""

    own_secrets: KnownSecrets
    detectors: Detectors
    classes: frozenset[str]
    capability: Capability
    principal: str
    offloader: Offloader
    search: Search | None = None
    """Where this machine has secret files that the call may read."""
    counts: Counter[str] = field(default_factory=Counter)
    withheld_status: Status | None = None
    """How the call really ended, if its result was withheld."""
    clean_result: JsonObject | None = None
    """The call's result, if nothing was found in it."""
    _in_files: KnownSecrets | None = None

    async def outcome(self, outcome: Outcome) -> Outcome:
        """It never raises: what cannot be masked is withheld."""
        error = outcome.error
        error_parts = {"data": [error.message, error.data]} if isinstance(error, ProtocolError) else {}
        try:
            result = await self.message(outcome.result)
            if isinstance(error, ProtocolError):
                shown = await self.message(error_parts, counts=False)
                error = error if shown is error_parts else ProtocolError(error.code, *shown["data"])
            elif error and result is not outcome.result:
                error = HandlerError(result["content"][0]["text"])
            if result is not outcome.result and not await self._run(
                partial(self._keeps_schema, outcome.result, result), result
            ):
                raise ScanError("with its masks it would break the tool's output schema")
        except ScanError as problem:
            return self.withheld(outcome, problem.message)
        if result is outcome.result and error is outcome.error:
            self.clean_result = result
            return outcome
        return replace(outcome, result=result, error=error)

    def leaves_nothing_for(self, masking: Masking, outcome: Outcome) -> bool:
        """Whether it has looked through the whole outcome for all that `masking` would, and found nothing."""
        has_looked_for_all = masking.scanner is None or masking.scanner.classes <= self.classes
        return has_looked_for_all and outcome.result is self.clean_result and not outcome.answers

    @property
    def withholder(self) -> str:
        return "a redact rule" if self.classes else "Foresign"

    def withheld(self, outcome: Outcome, why: str) -> Outcome:
        self.withheld_status = outcome.status
        text = (
            f"the call {ENDINGS[outcome.status]}, but {self.withholder} withholds its result: {why}. Do not repeat it"
        )
        status = Status.ERROR if outcome.status is Status.OK else outcome.status  # so that no later step builds on it
        return Outcome(status, text_result(text, is_error=True), HandlerError(text), outcome.answers)

    async def message(self, message: JsonObject, *, counts: bool = True) -> JsonObject:
        """Raises `ScanError`."""
        masked = await self._run(lambda: mask_message(self._masking(message), message), message)
        if counts and masked.counts:
            self.counts.update(masked.counts)
        shown: JsonObject = masked.value
        return shown

    def _masking(self, message: JsonObject) -> Masking:
        if self.search:
            if self._in_files is None:
                self._in_files = self.search.secrets()
            self._in_files.add(self.search.quoted_in(message))
        known = (self.own_secrets, self._in_files) if self._in_files else (self.own_secrets,)
        return Masking(known, self.detectors.scanner(self.classes) if self.classes else None)

    async def _run(self, work: Callable[[], Any], given: Any) -> Any:
        try:
            return await self.offloader.run(self.principal, work, large=bool(self.search) or is_large(given))
        except ScanError:
            raise
        except TooMuchError as error:
            raise ScanError(str(error)) from None
        except Exception as error:
            logger.error("a result could not be scanned", **describe_bug(error))
            raise ScanError("it could not be scanned") from None

    def _keeps_schema(self, before: JsonObject, after: JsonObject) -> bool:
        if before.get("structuredContent") == after.get("structuredContent"):
            return True
        validators = _validators_of(self.capability) if "outputSchema" in self.capability.definition else ()
        return all(
            validator.is_valid(after["structuredContent"]) or not validator.is_valid(before["structuredContent"])
            for validator in validators
        )


@lru_cache(maxsize=1024)
def _validators_of(capability: Capability) -> list[jsonschema_rs.Validator]:
    """Some clients check formats, and some do not."""
    schema = tidy(capability.definition).get("outputSchema")
    if not isinstance(schema, dict) or output_fault(schema):  # then no client is shown it
        return []
    schema = in_a_known_draft(schema)
    return [jsonschema_rs.validator_for(schema, offline=True, validate_formats=strict) for strict in (False, True)]


def mask_message(masking: Masking, message: JsonObject) -> Masked:
    """Mask an MCP result or notification, and leave its frame as it is."""
    parts: list[Any] = []
    _each_part(message, parts.append)
    if not (masked := masking.mask(parts)).counts:
        return Masked(message)
    shown = iter(masked.value)
    return replace(masked, value=_each_part(message, lambda _: next(shown)))


def _each_part(frame: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(frame, list):
        return [_each_part(item, change) for item in frame]
    if not isinstance(frame, dict):
        return change(frame) if isinstance(frame, str) else frame
    fixed = FIXED | {"data"} if frame.get("type") in ("image", "audio") else FIXED
    return {
        key: member
        if key in fixed and not isinstance(member, dict)
        else change(member)
        if key in FREE_FORM
        else _each_part(member, change)
        for key, member in frame.items()
    }


class RedactingChannel(RelayChannel):
    """A notification that cannot be masked, or not as fast as they come, is dropped. Such a question is not put."""

    def __init__(self, caller: Channel, redactor: Redactor) -> None:
        super().__init__(caller)
        self.wants_progress, self.masks = caller.wants_progress, redactor.classes
        self._redactor = redactor
        self._in_order, self._waiting = asyncio.Lock(), 0

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self._notify({"message": message}, lambda shown: self._caller.progress(progress, total, shown["message"]))

    async def log(self, params: JsonObject) -> None:
        await self._notify(params, self._caller.log)

    async def ask(self, questions: dict[str, JsonObject]) -> dict[str, JsonObject]:
        try:
            shown = {key: await self._redactor.message(question) for key, question in questions.items()}
        except ScanError as error:
            raise HandlerError(f"{self._redactor.withholder} withholds the question: {error.message}") from None
        return await self._caller.ask(shown)

    async def _notify(self, message: JsonObject, send: Callable[[JsonObject], Awaitable[None]]) -> None:
        if self._waiting >= MAX_WAITING:
            return
        self._waiting += 1
        try:
            async with self._in_order:  # progress may only rise
                shown = await self._redactor.message(message)
        except ScanError:
            return
        finally:
            self._waiting -= 1
        await send(shown)
