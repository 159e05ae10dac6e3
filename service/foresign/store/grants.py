"""Grants: leave from people for like calls to run for a while. Giving and ending one are both recorded."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from foresign.model.decision import Requirement
from foresign.model.grant_scope import GrantScope
from foresign.model.text import JsonObject, to_json
from foresign.model.times import MAX_SKEW_SECONDS, stamp
from foresign.store.log import Transaction
from foresign.store.tables import APPROVAL, StoredGrant, table_of

GRANT = table_of(StoredGrant)


@dataclass(frozen=True)
class Grant:
    id: str
    approval: str
    principal: str
    owner: str | None
    capability: str
    reach: GrantScope
    requirements: list[Requirement]
    approvers: list[str]
    created: str
    expires: str
    aliases: list[str]
    """The approvers' other names."""

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(requirement.rule for requirement in self.requirements))

    def as_json(self) -> JsonObject:
        return asdict(self)


def in_force(connection: Connection, now: datetime, *where: ColumnElement[bool]) -> list[Grant]:
    return _find(connection, ~_is_over(now), *where)


def _is_over(now: datetime) -> ColumnElement[bool]:
    """If the clock says that it has yet to be given, nobody can tell how much of its time is left."""
    return (GRANT.c.expires <= stamp(now)) | (GRANT.c.created > stamp(now, MAX_SKEW_SECONDS))


def _find(connection: Connection, *where: ColumnElement[bool]) -> list[Grant]:
    found = []
    for row in connection.execute(select(GRANT).where(*where).order_by(GRANT.c.id)).mappings():
        requirements = list(map(Requirement.from_json, row["requirements"]))
        found.append(Grant(**{**row, "reach": GrantScope(**row["reach"]), "requirements": requirements}))
    return found


def give(transaction: Transaction, grant: Grant) -> None:
    transaction.connection.execute(insert(GRANT), asdict(grant))
    terms = {"rules": grant.rules, "approvers": grant.approvers, "policy": grant.reach.policy, "expires": grant.expires}
    transaction.append("grant", {"event": "given", **_names(grant), **terms}, {"reach": to_json(asdict(grant.reach))})


def end(
    transaction: Transaction, which: Callable[[Grant], bool], cause: str, operator: str | None = None
) -> list[Grant]:
    """For good. The approval that a grant came from goes with it, if that has not been used."""
    connection, now = transaction.connection, stamp(transaction.now)
    ending = list(filter(which, _find(connection)))
    for grant in ending:
        connection.execute(delete(GRANT).where(GRANT.c.id == grant.id))
        unused = APPROVAL.c.id == grant.approval, APPROVAL.c.state == "approved"
        connection.execute(update(APPROVAL).where(*unused).values(state="expired"))
        why = {"cause": cause, "operator": operator} if operator else {"cause": cause}
        if grant.expires <= now:
            why = {"cause": "expired"}
        transaction.append("grant", {"event": "ended", **_names(grant), **why})
    return ending


def any_expired(connection: Connection, now: datetime) -> bool:
    return connection.execute(select(GRANT.c.id).where(_is_over(now)).limit(1)).first() is not None


def end_expired(transaction: Transaction) -> None:
    over = _find(transaction.connection, _is_over(transaction.now))
    end(transaction, lambda grant: grant in over, "expired")


def _names(grant: Grant) -> JsonObject:
    return {"grant": grant.id, "approval": grant.approval, "principal": grant.principal, "capability": grant.capability}
