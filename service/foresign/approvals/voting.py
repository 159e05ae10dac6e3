"""People's answers."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from sqlalchemy import select

from foresign.approvals.requests import Request, State, Vote, get, unmet
from foresign.errors import CheckFailedError, ForesignError
from foresign.model.clock import new_id
from foresign.model.people import may_be_same
from foresign.model.principal import Principal
from foresign.model.text import to_json
from foresign.model.times import in_words, stamp
from foresign.store import grants, pauses
from foresign.store.log import Transaction
from foresign.store.records import last_of
from foresign.store.tables import Pause, Token, table_of

MAX_REASON = 1000


def objection(request: Request, voter: Principal, stops: Iterable[Pause], *, approves: bool) -> str | None:
    """Why this person cannot give this answer, if they cannot. Until it is used, an approval can be taken back."""
    who = voter.name or voter.id
    if not voter.is_person:
        return f"{who} is an agent, and only people vote"
    if request.state is not State.PENDING and (approves or request.state is not State.APPROVED):
        is_too_late = not approves and request.state is State.USED and any(it.grant for it in request.votes)
        return f"the request is already {request.state}" + is_too_late * ". To end its grant, revoke that"
    if any(pauses.is_on_person(it, voter.names) for it in stops):
        return f"an operator has paused {who}"
    if not request.is_open_to_owner(voter) and (why_not := _why_not_theirs(request, voter, who)):
        return why_not
    if approves and any(vote.may_be_by(voter.names) for vote in request.votes):
        return f"{who} has already approved it"
    return None


def _why_not_theirs(request: Request, voter: Principal, who: str) -> str | None:
    if request.owner and may_be_same(voter.names, [request.owner]):
        if any(it.owner_may_approve for it in request.requirements):
            return f"to answer as the owner, sign in as {request.owner}, or link {voter.id} to them under [people]"
        rules = ", ".join(it.rule for it in request.requirements)
        return f"{who} owns {request.principal}, and under {rules} nobody may answer their own agent's request"
    if may_be_same(voter.names, [request.principal, *(request.aliases or ())]):
        return "nobody may answer their own request"
    if voter.groups.isdisjoint(request.groups):
        return f"{who} is not in the group {' or '.join(request.groups)}"
    return None


def vote(
    transaction: Transaction,
    approval_id: str,
    voter: Principal,
    *,
    approves: bool,
    reason: str | None = None,
    grant: float = 0,
    shown: str | None = None,
) -> Request:
    """With `grant`, like calls may run for that many seconds. `shown` is the digest of the reach that the voter saw."""
    if reason and len(reason) > MAX_REASON:
        raise ForesignError(f"the reason is longer than the limit of {MAX_REASON} characters")
    request = get(transaction.connection, transaction.now, approval_id)
    stops = pauses.in_force(transaction.connection)
    if why_not := objection(request, voter, stops.values(), approves=approves):
        raise CheckFailedError(why_not)
    if grant:
        _check_grant(transaction, request, grant, shown, stops)
    as_owner, now = request.is_open_to_owner(voter), stamp(transaction.now)
    cast = Vote(voter.id, sorted(voter.groups), approves, now, reason, voter.name, voter.names, as_owner, grant, shown)
    votes = [*request.votes, cast]
    state = State.REJECTED if not approves else State.PENDING if unmet(request.requirements, votes) else State.APPROVED
    request = replace(request, state=state, votes=votes)
    request.save(transaction.connection)
    _record(transaction, request, cast)
    if not approves:
        grants.end(transaction, lambda it: it.approval == request.id, "revoked", voter.id)
    elif state is State.APPROVED and grant:
        _give_if_agreed(transaction, request, stops.values())
    return request


def _check_grant(
    transaction: Transaction, request: Request, seconds: float, shown: str | None, stopped: Iterable[str]
) -> None:
    if not all(it.grant for it in request.requirements):
        raise CheckFailedError("not every rule that holds this call allows a grant", advice="approve it once")
    if not request.reach:
        raise CheckFailedError("too little is known of this call to say what is like it", advice="approve it once")
    if seconds > request.longest_grant:
        raise CheckFailedError(f"its rules allow a grant of at most {in_words(request.longest_grant)}")
    if shown != request.reach.digest:
        raise CheckFailedError("what a grant would cover has changed", advice="look at the request again")
    if not (pack := last_of(transaction.connection, "policy")) or pack.body["policy"] != request.reach.policy:
        raise CheckFailedError("the policy has changed since it was asked", advice="have the agent repeat the call")
    if not pauses.targets_over(request.principal, request.capability).isdisjoint(stopped):
        raise CheckFailedError("no grant is given while a pause covers the call")
    if _lost_a_token(transaction, [request.principal], request.created):
        raise CheckFailedError(f"the token of {request.principal} has ended since it asked")


def _give_if_agreed(transaction: Transaction, request: Request, stops: Collection[Pause]) -> None:
    """A grant needs the whole quorum by itself, and lasts for the shortest time that any of them chose."""
    agreeing = [
        it
        for it in request.votes
        if it.grant
        and request.reach
        and it.shown == request.reach.digest
        and not any(pauses.is_on_person(stop, [it.voter, *it.aliases]) for stop in stops)
        and not _lost_a_token(transaction, [it.voter, *it.aliases], it.time)
    ]
    if request.reach and not unmet(request.requirements, agreeing):
        grant = grants.Grant(
            id=new_id("grant"),
            approval=request.id,
            principal=request.principal,
            owner=request.owner,
            capability=request.capability,
            reach=request.reach,
            requirements=request.requirements,
            approvers=[it.voter for it in agreeing],
            created=stamp(transaction.now),
            expires=stamp(transaction.now, min(it.grant for it in agreeing)),
            aliases=sorted({name for it in agreeing for name in it.aliases}),
        )
        grants.give(transaction, grant)


def _lost_a_token(transaction: Transaction, names: list[str], since: str) -> bool:
    token = table_of(Token).c
    ended = (token.revoked >= since) | token.expires.between(since, stamp(transaction.now))
    return transaction.connection.execute(select(token.name).where(token.name.in_(names), ended)).first() is not None


def _record(transaction: Transaction, request: Request, cast: Vote) -> None:
    fields = {
        "approval": request.id,
        "call": request.call,
        "principal": request.principal,
        "capability": request.capability,
        "voter": cast.voter,
        "vote": "approve" if cast.approves else "reject",
        "state": request.state,
        **{name: it for name, it in {"as_owner": cast.as_owner, "grant_seconds": cast.grant}.items() if it},
    }
    details = {name: to_json(it) for name, it in {"reason": cast.reason, "name": cast.name}.items() if it}
    transaction.append("vote", fields, details or None)
