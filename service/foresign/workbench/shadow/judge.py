"""What the shadow pack makes of the calls that the gate has ruled on."""

import time
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

import structlog

from foresign.config import Config
from foresign.errors import ForesignError
from foresign.gate.records import Draft
from foresign.model.call import Ruling
from foresign.model.decision import Cause, Decision
from foresign.model.secrets import Hidden
from foresign.model.text import JsonObject
from foresign.model.times import stamp
from foresign.policy.fact import Subject
from foresign.policy.facts_file import FactsFile, Profile
from foresign.policy.pack import Pack
from foresign.policy.source import read_source
from foresign.store.shadows import Findings
from foresign.telemetry import describe_bug
from foresign.workbench import changes
from foresign.workbench.hindsight import UNTRACKED, Hindsight, lacks_sightings
from foresign.workbench.trial import Bench, Trial

SLICE_SECONDS = 0.02

logger = structlog.get_logger()


class SkippedError(ForesignError):
    """Its message says why, in words that are the same for every such call."""


@dataclass(frozen=True)
class Ruled:
    """All that is kept of a call while it waits."""

    trial: Trial
    decision: Decision
    """The pack's own, before any pause, approval or grant."""
    facts_file: FactsFile
    profile: Profile
    hidden: Hidden | None
    record: int | None
    ran: bool
    size: int

    @classmethod
    def of(cls, draft: Draft, subject: Subject, ruling: Ruling) -> "Ruled":
        call, size = subject.call, len(draft.arguments.text) if draft.arguments else 0
        trial = Trial(
            call.caller.principal,
            subject.capability,
            call.arguments,
            draft.now,
            subject.history,
            subject.observed,
            live=call,
        )
        return cls(
            trial,
            draft.decision,
            subject.facts_file,
            subject.profile,
            draft.hidden,
            ruling.record,
            ruling.allowed,
            size,
        )


class Judge:
    def __init__(self, config: Config, folder: Path) -> None:
        self.digest = ""
        self.problem: str | None = None
        self._config, self._folder = config, folder
        self._hindsight: Hindsight | None = None

    async def load(self) -> None:
        """A broken pack replaces a good one, as what the old one finds says nothing of the files."""
        try:
            source = read_source(self._folder)
            if self._hindsight and source.digest == self.digest:
                return
            # A shared OPA holds the pack in force, under the same names.
            pack = await Pack.load(source, self._config.policy.model_copy(update={"opa_url": None}))
        except Exception as error:
            await self.close()
            self.digest = ""
            self.problem = str(error) if isinstance(error, ForesignError | OSError) else "an internal error stopped it"
            logger.error("the shadow pack cannot be loaded, and judges nothing", cause=self.problem)
            return
        await self.close()
        self.digest, self.problem, self._hindsight = pack.digest, None, Hindsight(Bench(pack, self._config))

    async def close(self) -> None:
        hindsight, self._hindsight = self._hindsight, None
        if hindsight:
            await hindsight.bench.pack.close()

    async def judge_some(self, waiting: deque[Ruled], found: Findings) -> None:
        """A call leaves the queue only when it is accounted for."""
        until = time.monotonic() + SLICE_SECONDS
        while waiting and time.monotonic() < until:
            try:
                after, is_retraced = await self._judge(waiting[0])
                found.changes += _changes_in(waiting[0], after)
                found.judged += 1
                found.retraced += is_retraced
            except SkippedError as error:
                found.skipped[error.message] += 1
            except Exception as error:
                logger.error("the shadow pack could not judge a call", **describe_bug(error))
                found.skipped["an internal error stopped the shadow pack"] += 1
            waiting.popleft()

    async def _judge(self, ruled: Ruled) -> tuple[Decision, bool]:
        if not self._hindsight:
            raise SkippedError("the shadow pack cannot be loaded")
        bench, trial = self._hindsight.bench, ruled.trial
        history, worked_out = self._hindsight.history_for(trial, ruled.facts_file, ran=ruled.ran)
        if ruled.decision.cause in (Cause.ENGINE_DOWN, Cause.UNAVAILABLE):
            raise SkippedError("the pack in force could not be asked")
        profile, then = bench.pack.profile_of(trial.capability), ruled.profile
        is_read_alike = (profile.path_arguments, profile.shell_arguments) == (then.path_arguments, then.shell_arguments)
        after, subject = await bench.judge(
            replace(trial, history=history, observed=trial.observed if is_read_alike else {})
        )
        if after.cause is Cause.ENGINE_DOWN:
            raise SkippedError("the shadow pack's engine did not answer")
        if subject and lacks_sightings(subject, history):
            raise SkippedError(UNTRACKED)
        return after, bool(subject and subject.needs & worked_out)


def _changes_in(ruled: Ruled, after: Decision) -> list[JsonObject]:
    """With no reason, as that may quote the call."""
    if not (kinds := changes.kinds_of_change(ruled.decision, after)):
        return []
    trial, sides = ruled.trial, changes.as_json(ruled.decision, after)
    if ruled.hidden:  # Rego can name approvers after an argument
        sides |= {name: ruled.hidden.scrub(sides[name]) for name in ("before_terms", "after_terms")}
    call = {"call": trial.call.id, "time": stamp(trial.now), "principal": trial.principal.id}
    return [{"record": ruled.record, "kind": kinds[0], **call, "capability": trial.capability.name, **sides}]
