"""What the shadow pack makes of the calls that the gate has ruled on."""

import asyncio
import json
import os
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import structlog
from cachetools import LRUCache

from foresign.config import Config
from foresign.errors import ForesignError
from foresign.facts.facts_file import FactsFile
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision
from foresign.model.history import NO_DELTA
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.model.text import JsonObject
from foresign.model.times import stamp
from foresign.policy.pack import Pack
from foresign.support.processes import serve
from foresign.support.telemetry import configure_logging, describe_bug
from foresign.workbench import changes
from foresign.workbench.offline_judge import Trial, offline_judge
from foresign.workbench.replayed_history import UNTRACKED, ReplayedHistory, lacks_sightings
from foresign.workbench.shadow.findings import Findings
from foresign.workbench.shadow.messages import Loaded, Ruled, terms_of

SLICE_SECONDS = 0.5
NICENESS = 10

logger = structlog.get_logger()


class SkippedError(ForesignError):
    """Its message says why, in words that are the same for every such call."""


@lru_cache(maxsize=8)
def _facts_in(text: str) -> FactsFile:
    return FactsFile.of(PackSource(Path(), {FACTS_FILE: text}))


class Judge:
    def __init__(self) -> None:
        self._replayed_history: ReplayedHistory | None = None
        self._resources = AsyncExitStack()
        self._capabilities: LRUCache[object, Capability] = LRUCache(4096)  # a pack's caches go by identity

    async def load(self, config: Config, source: PackSource | None) -> Loaded:
        if source and self._replayed_history and self._replayed_history.judge.pack.digest == source.digest:
            return Loaded(source.digest)
        await self.close()
        if not source:
            return Loaded()
        try:
            self._replayed_history = ReplayedHistory(
                await self._resources.enter_async_context(offline_judge(source, config))
            )
        except (ForesignError, OSError) as error:
            return Loaded(problem=str(error))
        return Loaded(source.digest)

    async def close(self) -> None:
        self._replayed_history = None
        await self._resources.aclose()

    async def judge_some(self, calls: list[Ruled]) -> Findings:
        found, until = Findings(), time.monotonic() + SLICE_SECONDS
        for ruled in calls:
            try:
                await self._judge(ruled, found)
            except SkippedError as error:
                found.skipped[error.message] += 1
            except Exception as error:
                logger.error("the shadow pack could not judge a call", **describe_bug(error))
                found.skipped["an internal error stopped the shadow pack"] += 1
            if time.monotonic() > until:
                break
        return found

    async def _judge(self, ruled: Ruled, found: Findings) -> None:
        if not self._replayed_history:
            raise SkippedError("the shadow pack cannot be loaded")
        judge, trial, then = self._replayed_history.judge, self._trial_of(ruled), _facts_in(ruled.facts_text)
        history, worked_out = self._replayed_history.history_for(trial, then, ran=ruled.ran)
        if ruled.decision.cause in (Cause.ENGINE_DOWN, Cause.UNAVAILABLE):
            raise SkippedError("the pack in force could not be asked")
        ours, theirs = judge.pack.profile_of(trial.capability), then.profile_of(trial.capability)
        if (ours.path_arguments, ours.shell_arguments) != (theirs.path_arguments, theirs.shell_arguments):
            trial = replace(trial, observed={})
        after, context = await judge.judge(replace(trial, history=history))
        if after.cause is Cause.ENGINE_DOWN:
            raise SkippedError("the shadow pack's engine did not answer")
        if context and lacks_sightings(context, history):
            raise SkippedError(UNTRACKED)
        found.changes += _changes_in(ruled, after, judge.pack)
        found.retraced += bool(context and context.needs & worked_out)
        found.judged += 1

    def _trial_of(self, ruled: Ruled) -> Trial:
        sent, call = ruled.capability, replace(ruled.call, assumed=NO_DELTA)
        capability = self._capabilities.setdefault((sent.name, ruled.definition, sent.paths), sent)
        arguments = json.loads(ruled.arguments)
        return Trial(call.caller.principal, capability, arguments, ruled.now, ruled.history, ruled.observed, live=call)


def _changes_in(ruled: Ruled, after: Decision, pack: Pack) -> list[JsonObject]:
    if not (kinds := changes.kinds_of_change(ruled.decision, after)):
        return []
    call = {"call": ruled.call.id, "time": stamp(ruled.now), "principal": ruled.call.caller.principal.id}
    sides = changes.as_json(ruled.decision, after) | {"before_terms": ruled.terms, "after_terms": terms_of(after, pack)}
    return [{"record": ruled.record, "kind": kinds[0], **call, "capability": ruled.capability.name, **sides}]


async def _serve() -> None:
    judge = Judge()
    await serve(lambda method, *arguments: getattr(judge, method)(*arguments))
    await judge.close()


if __name__ == "__main__":
    configure_logging("error")
    os.nice(NICENESS)
    asyncio.run(_serve())
