"""What an engine reports, and the one rule that turns matches from any engines into a decision."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from foresign.model.decision import CALLER, DEFAULT_APPROVERS, Cause, Decision, Effect, Requirement
from foresign.policy.document import Document, Needs

MAX_QUORUM = 100


@dataclass(frozen=True)
class Match:
    effect: Effect
    id: str
    reason: str | None = None
    approvers: str = DEFAULT_APPROVERS
    quorum: int = 1

    def __post_init__(self) -> None:
        if type(self.quorum) is not int or not 0 < self.quorum <= MAX_QUORUM:
            raise ValueError(f"a quorum is a whole number from 1 to {MAX_QUORUM}, not {self.quorum!r}")
        if self.approvers == CALLER and self.quorum != 1:
            raise ValueError("there is one caller, so a `caller` rule takes no quorum")


@dataclass(frozen=True)
class Rule:
    """Where a rule is written."""

    id: str
    effect: Effect
    file: str
    line: int


@dataclass(frozen=True)
class Outlook:
    """What is certain about a caller and a capability, whatever the arguments, the time and the history."""

    may_allow: bool = True
    always_denies: bool = False


class Engine(Protocol):
    language: str
    rules: list[Rule]
    may_need: Needs

    async def matches(self, document: Document) -> list[Match]:
        """Return every rule that matches, or raise `EngineError`."""

    async def outlook(self, document: Document) -> Outlook: ...

    async def needs(self, document: Document) -> Needs:
        """What the rules for this caller and capability may read, whatever the arguments."""

    async def is_healthy(self) -> bool: ...

    def handing_over(self) -> AbstractAsyncContextManager[object]:
        """Held while the next pack is loaded and put in force."""

    async def close(self) -> None: ...


def combine(matches: Sequence[Match], capability: str) -> Decision:
    """A deny rule denies; else no allow rule denies; else an approval rule holds; else the call is allowed."""
    if denials := [match for match in matches if match.effect is Effect.DENY]:
        return _decided_by(denials, "denied by rule {}")
    allows = [match for match in matches if match.effect is Effect.ALLOW]
    if not allows:
        return Decision.refusal(Cause.NO_ALLOW_RULE, f"no rule allows {capability}")
    if holds := [match for match in matches if match.effect is Effect.REQUIRE_APPROVAL]:
        requirements = dict.fromkeys(Requirement(match.id, match.approvers, match.quorum) for match in holds)
        return _decided_by(holds, "rule {} requires approval", tuple(requirements))
    return _decided_by(allows, "allowed by rule {}")


def _decided_by(matches: list[Match], default_reason: str, requirements: tuple[Requirement, ...] = ()) -> Decision:
    matches = sorted(matches, key=lambda match: match.id)
    reasons = dict.fromkeys(match.reason or default_reason.format(match.id) for match in matches)
    rules = dict.fromkeys(match.id for match in matches)
    return Decision(matches[0].effect, "; ".join(reasons), tuple(rules), requirements)
