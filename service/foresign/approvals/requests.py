"""A request for approval: a row of the `approval` table, with its votes parsed and its state as of now."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select, update

from foresign.errors import ForesignError
from foresign.model.decision import CALLER, DEFAULT_APPROVERS, Requirement
from foresign.model.people import may_be_same
from foresign.model.principal import Principal
from foresign.model.reach import Reach
from foresign.model.text import JsonObject, shorten
from foresign.model.times import stamp
from foresign.store.tables import Approval, table_of

APPROVAL = table_of(Approval)


class State(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    USED = "used"
    EXPIRED = "expired"


LIVE = (State.PENDING, State.APPROVED, State.REJECTED)


@dataclass(frozen=True)
class Vote:
    voter: str
    groups: list[str]
    approves: bool
    time: str
    reason: str | None = None
    name: str | None = None
    aliases: list[str] = field(default_factory=list)
    as_owner: bool = False
    grant: float = 0
    """For how many seconds the voter lets like calls run."""
    shown: str | None = None
    """The digest of the reach that they agreed to."""

    def may_be_by(self, names: Iterable[str]) -> bool:
        return may_be_same([self.voter, *self.aliases], names)

    def counts_for(self, requirement: Requirement) -> bool:
        return self.approves and (
            requirement.owner_may_approve if self.as_owner else group_of(requirement) in self.groups
        )


def group_of(requirement: Requirement) -> str:
    """When people stand in for the caller, any approver will do."""
    return DEFAULT_APPROVERS if requirement.approvers == CALLER else requirement.approvers


def votes_towards(requirement: Requirement, votes: Iterable[Vote]) -> int:
    counted = [vote for vote in votes if vote.counts_for(requirement)]
    return sum(not any(it.may_be_by([vote.voter]) for it in counted[:at]) for at, vote in enumerate(counted))


def unmet(requirements: Iterable[Requirement], votes: list[Vote]) -> list[Requirement]:
    return [requirement for requirement in requirements if votes_towards(requirement, votes) < requirement.quorum]


@dataclass(frozen=True)
class Request:
    id: str
    state: State
    principal: str
    owner: str | None
    capability: str
    arguments: str
    reason: str
    requirements: list[Requirement]
    votes: list[Vote]
    call: str
    created: str
    expires: str
    aliases: list[str] | None = None
    reach: Reach | None = None

    @classmethod
    def from_row(cls, row: Any, now: datetime) -> "Request":
        expired = row["state"] in (State.PENDING, State.APPROVED) and row["expires"] <= stamp(now)
        parsed = {
            "state": State.EXPIRED if expired else State(row["state"]),
            "requirements": [Requirement(**fields) for fields in row["requirements"]],
            "votes": [Vote(**fields) for fields in row["votes"]],
            "reach": row["reach"] and Reach(**row["reach"]),
        }
        return cls(**{**row, **parsed})

    def as_json(self) -> JsonObject:
        return {**asdict(self), "arguments": json.loads(self.arguments)}

    @property
    def needs(self) -> str:
        return ", ".join(
            dict.fromkeys(
                f"{votes_towards(it, self.votes)} of {it.quorum} from {group_of(it)}"
                + it.owner_in_words * bool(self.owner)
                for it in self.requirements
            )
        )

    @property
    def longest_grant(self) -> float:
        return min(it.grant for it in self.requirements) if self.reach else 0

    def is_open_to_owner(self, person: Principal) -> bool:
        """Only a sign-in that is surely the owner's gains anything."""
        return self.owner in (person.id, *person.links) and any(it.owner_may_approve for it in self.requirements)

    @property
    def groups(self) -> list[str]:
        return sorted({group_of(requirement) for requirement in self.requirements})

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(requirement.rule for requirement in self.requirements))

    def notice(self) -> JsonObject:
        """For webhooks. It has neither the arguments nor the reason, which a rule can build from them."""
        names = {"principal": self.principal, "capability": self.capability, "rules": self.rules}
        return {"approval": self.id, **names, "approvers": self.groups, "needs": self.needs, "expires": self.expires}

    def save(self, connection: Connection) -> None:
        changing = {
            name: value for name, value in asdict(self).items() if name in ("state", "requirements", "votes", "reach")
        }
        connection.execute(update(APPROVAL).where(APPROVAL.c.id == self.id).values(reason=self.reason, **changing))


def find(
    connection: Connection, now: datetime, *where: ColumnElement[bool], limit: int = 1000, cut_at: int | None = None
) -> list[Request]:
    """The newest `limit` matching requests, oldest first. `cut_at` reads only the start of their arguments."""
    arguments = func.substr(APPROVAL.c.arguments, 1, cut_at).label("arguments") if cut_at else APPROVAL.c.arguments
    columns = select(*(column for column in APPROVAL.c if column.name not in ("arguments", "binding")), arguments)
    rows = connection.execute(columns.where(*where).order_by(APPROVAL.c.id.desc()).limit(limit))
    return [Request.from_row(row, now) for row in rows.mappings()][::-1]


def is_pending(now: datetime) -> ColumnElement[bool]:
    return (APPROVAL.c.state == State.PENDING) & (APPROVAL.c.expires > stamp(now))


def get(connection: Connection, now: datetime, approval_id: str, *, cut_at: int | None = None) -> Request:
    if approval_id.isprintable() and (found := find(connection, now, APPROVAL.c.id == approval_id, cut_at=cut_at)):
        return found[0]
    raise ForesignError(f"there is no approval {shorten(approval_id)!r}", advice="see `foresign approvals list`")
