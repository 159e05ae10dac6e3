"""People's answers."""

from dataclasses import replace

from foresign.approvals.requests import Request, State, Vote, get, unmet
from foresign.errors import CheckFailedError, ForesignError
from foresign.model.principal import Principal
from foresign.model.text import to_json
from foresign.model.times import stamp
from foresign.store.log import Transaction

MAX_REASON = 1000


def objection(request: Request, voter: Principal, *, approves: bool) -> str | None:
    """Why this person cannot give this answer, if they cannot. Until it is used, an approval can be taken back."""
    if not voter.is_person:
        return f"{voter.id} is an agent, and only people vote"
    if request.state is not State.PENDING and (approves or request.state is not State.APPROVED):
        return f"the request is already {request.state}"
    if voter.id == request.principal:
        return "nobody may answer their own request"
    if voter.id == request.owner:
        return f"{voter.id} owns {request.principal}, and nobody may answer their own agent's request"
    if voter.groups.isdisjoint(request.groups):
        return f"{voter.id} is not in the group {' or '.join(request.groups)}"
    if approves and any(vote.voter == voter.id for vote in request.votes):
        return f"{voter.id} has already approved it"
    return None


def vote(
    transaction: Transaction, approval_id: str, voter: Principal, *, approves: bool, reason: str | None = None
) -> Request:
    if reason and len(reason) > MAX_REASON:
        raise ForesignError(f"the reason is longer than the limit of {MAX_REASON} characters")
    request = get(transaction.connection, transaction.now, approval_id)
    if why_not := objection(request, voter, approves=approves):
        raise CheckFailedError(why_not)
    votes = [*request.votes, Vote(voter.id, sorted(voter.groups), approves, stamp(transaction.now), reason)]
    state = State.REJECTED if not approves else State.PENDING if unmet(request.requirements, votes) else State.APPROVED
    request = replace(request, state=state, votes=votes)
    request.save(transaction.connection)
    fields = {
        "approval": request.id,
        "call": request.call,
        "principal": request.principal,
        "capability": request.capability,
        "voter": voter.id,
        "vote": "approve" if approves else "reject",
        "state": state,
    }
    transaction.append("vote", fields, {"reason": to_json(reason)} if reason else None)
    return request
