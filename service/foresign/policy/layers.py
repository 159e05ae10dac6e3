"""Which layers a call comes under, and what a layer's rules may say about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from foresign.errors import EngineError
from foresign.facts.declared.git import remotes_of
from foresign.facts.fact import FactContext
from foresign.facts.facts_file import LayerTerms
from foresign.facts.policy_input import PolicyInput
from foresign.model.decision import Effect
from foresign.model.history import History
from foresign.policy.decide import matches_of
from foresign.policy.rules import Engine, Match
from foresign.support.repositories import UNKNOWN


def layers_over(context: FactContext, layers: Mapping[str, LayerTerms]) -> dict[str, bool]:
    """Those that may apply to the call, each with whether it surely does. Only then does it add to a list."""
    found = {}
    for name, terms in layers.items():
        if not terms.is_for(context.call.caller.principal):
            continue
        if terms.repositories is None:
            found[name] = True
        elif UNKNOWN in (remotes := context.once(remotes_of)):
            found[name] = False
        elif any(fnmatchcase(remote, glob) for remote in remotes for glob in terms.repositories):
            found[name] = len(remotes) == 1
    return found


def history_seen_by(layer: str | None, history: History, layers_counters: Mapping[str, object]) -> History:
    """The company's counters and, for a layer, its own by their short names."""
    if not (history.counters and layers_counters):
        return history
    totals = history.counters
    seen = {name: total for name, total in totals.items() if name not in layers_counters}
    own = (name for name in layers_counters if layer and name.startswith(f"{layer}/"))
    return replace(history, counters=seen | {name.partition("/")[2]: totals[name] for name in own})


@dataclass(frozen=True)
class LayerQuestion:
    """A call as one layer sees it."""

    layer: str
    engines: Sequence[Engine]
    policy_input: PolicyInput

    async def matches(self) -> list[Match]:
        """Under the layer's name. Nothing that a layer says allows a call."""
        try:
            found = [
                match for reading in self.policy_input.interpretations for match in await matches_of(self, reading)
            ]
        except EngineError as error:
            named = type(error)(f"in the layer {self.layer}: {error.message}")
            named.rules = tuple(f"{self.layer}/{rule}" for rule in error.rules)
            raise named from None
        return [self._named(match) for match in found if match.effect is not Effect.ALLOW]

    def _named(self, match: Match) -> Match:
        reason = match.reason and f"{match.reason} (layer {self.layer})"
        return replace(match, id=f"{self.layer}/{match.id}", reason=reason)
