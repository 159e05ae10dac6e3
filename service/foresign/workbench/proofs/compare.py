"""What a candidate pack changes, over every call that the catalogue's schemas allow."""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from foresign.model.capability import Capability
from foresign.model.text import JsonObject
from foresign.workbench.catalogue import Catalogue, portable
from foresign.workbench.changes import KINDS, LOOSENINGS
from foresign.workbench.layer_changes import obstacles_in_layers
from foresign.workbench.offline_judge import OfflineJudge, Trial
from foresign.workbench.proofs.edits import probes, unmodelled
from foresign.workbench.proofs.examples import Example, confirmed
from foresign.workbench.proofs.logic import Term, all_of, any_of, not_, solve
from foresign.workbench.proofs.outcome import Outcome, changes_between
from foresign.workbench.proofs.world import World, capabilities_for

MAX_TRIES = 12
"""For a better example of a kind that has one."""
SECONDS_TO_PROBE = 5


@dataclass
class Comparison:
    examples: dict[str, Example] = field(default_factory=dict)
    affected: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By kind, the capabilities for which the solver could not rule it out."""
    obstacles: list[str] = field(default_factory=list)
    """What stands in the way of any proof."""
    doubts: dict[bool, str] = field(default_factory=dict)
    """Changes that no rule makes, by whether they loosen."""

    @property
    def causes(self) -> list[str]:
        """Why it is undecided, if it is. A kind with no example matters unless another shows the same direction."""
        shown = {kind in LOOSENINGS for kind in self.examples}
        unconfirmed = [
            f"{KINDS[kind].lower()}, for {names[0]}: it cannot be ruled out, though no call was found that shows it"
            for kind, names in self.affected.items()
            if (kind in LOOSENINGS) not in shown
        ]
        doubts = [doubt for loosens, doubt in self.doubts.items() if loosens not in shown]
        return [*dict.fromkeys(self.obstacles), *doubts, *unconfirmed]

    @property
    def verdict(self) -> str:
        if self.causes:
            return "undecided"
        directions = {"looser" if kind in LOOSENINGS else "tighter" for kind in self.examples}
        return "mixed" if len(directions) > 1 else next(iter(directions), "equivalent")

    def as_json(self) -> JsonObject:
        shown = [kind for kind in KINDS if kind in self.examples]
        examples = [{**self.examples[kind].as_json(), "may_affect": self.affected[kind]} for kind in shown]
        return {"verdict": self.verdict, "causes": self.causes, "examples": examples}


class Comparer:
    def __init__(self, before: OfflineJudge, after: OfflineJudge, seconds: float) -> None:
        self._before, self._after = before, after
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._found = Comparison()
        self._answers: dict[tuple[Term, ...], list[str]] = {}
        self._tries: dict[str, int] = defaultdict(int)

    async def compare(self, tools: Catalogue) -> Comparison:
        before, after = self._before.pack, self._after.pack
        rules = [*before.parsed.cedar, *after.parsed.cedar]
        found = capabilities_for(tools, rules, before.facts, after.facts)
        capabilities = [portable(tool, self._after.config) for tool in found]
        self._found.obstacles += [
            f"the catalogue has no tool of the upstream {name}: save it again with `foresign policy catalogue`"
            for name in tools.lacking(self._after.config)
        ]
        self._found.obstacles += unmodelled(before, after, rules, capabilities)
        self._found.obstacles += obstacles_in_layers(before.parsed, after.parsed)
        for capability in capabilities:
            try:
                await self._compare_on(capability)
            except TimeoutError:
                self._found.obstacles.append(f"the solver gave no answer in time for {capability.name}")
                if time.monotonic() > self._deadline:
                    self._found.obstacles[-1] = f"the limit of {self._seconds:g} s ran out at {capability.name}"
                    break
        with suppress(TimeoutError):
            await self._probe(capabilities, probes(before.facts, after.facts))
        return self._found

    async def _compare_on(self, capability: Capability) -> None:
        world = World(capability, self._after.pack.facts)
        packs = self._before.pack, self._after.pack
        before, after = (Outcome(world, pack.parsed.cedar, pack.facts) for pack in packs)
        was_read, is_read = ("read" in pack.tags_of(capability) for pack in packs)
        if was_read != is_read:
            self._found.doubts[is_read] = (
                f"{capability.name} {'gains' if is_read else 'loses'} the tag `read`,"
                " and only a tool with that tag may name a folder above Foresign's own files"
            )
        untranslated = before.untranslated | after.untranslated
        for key in before.untranslated.keys() ^ after.untranslated.keys():
            self._found.obstacles.append(untranslated[key])
        changes, is_possible = changes_between(before, after), world.is_possible()
        wishes = [not_(any_of(before.fails, after.fails))]
        for kind in self._kinds_among(changes, is_possible):
            self._found.affected[kind].append(capability.name)
            best = self._found.examples.get(kind)
            if best and (not best.oddness or self._tries[kind] >= MAX_TRIES):
                continue
            self._tries[kind] += bool(best)
            if model := world.example_of(all_of(is_possible, changes[kind]), self._deadline, wishes):
                await self._try(world.trial(model, capability), world.parts["facts"].as_json(model), [kind])

    async def _probe(self, capabilities: list[Capability], wanted: list[JsonObject]) -> None:
        """The verdict is `undecided` by now, so stopping early costs only examples."""
        pack, deadline = self._after.pack, min(self._deadline, time.monotonic() + SECONDS_TO_PROBE)
        for capability in capabilities if wanted else ():
            outcome = Outcome(world := World(capability, pack.facts), pack.parsed.cedar, pack.facts)
            if model := world.example_of(world.is_possible(), deadline, [not_(outcome.denied)]):
                for facts in takewhile(lambda _: time.monotonic() < deadline, wanted):
                    await self._try(world.trial(model, capability), facts, KINDS, may_assume=False)

    async def _try(self, trial: Trial, facts: JsonObject, kinds: Collection[str], *, may_assume: bool = True) -> None:
        for example in await confirmed(kinds, trial, facts, self._before, self._after, may_assume=may_assume):
            if trial.capability.name not in (affected := self._found.affected[example.kind]):
                affected.append(trial.capability.name)
            if (best := self._found.examples.get(example.kind)) is None or example.oddness < best.oddness:
                self._found.examples[example.kind] = example

    def _kinds_among(self, changes: dict[str, Term], is_possible: Term) -> list[str]:
        question = all_of(is_possible, any_of(*changes.values()))
        key = (question, *changes.values())
        if key not in self._answers:
            found: list[str] = []
            while model := solve(question, self._deadline):
                found += [kind for kind, formula in changes.items() if kind not in found and model[formula]]
                question = all_of(is_possible, any_of(*(changes[kind] for kind in changes if kind not in found)))
            self._answers[key] = found
        return self._answers[key]
