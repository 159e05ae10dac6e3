"""Step 4 of the gate. It runs in the decision's own transaction, which is what makes an approval single-use."""

from dataclasses import asdict, dataclass, replace

from sqlalchemy import func, insert, select

from foresign.approvals.requests import APPROVAL, LIVE, Request, State, find, is_pending, unmet
from foresign.config import Config
from foresign.model.call import Call, Confirmation
from foresign.model.capability import Capability
from foresign.model.clock import new_id, stamp
from foresign.model.decision import CALLER, Cause, Decision, Requirement
from foresign.model.text import digest_of, visible
from foresign.store import outbox
from foresign.store.log import Transaction


@dataclass(frozen=True)
class Settlement:
    decision: Decision
    allowed: bool = False
    approval_id: str | None = None
    approvers: tuple[str, ...] = ()
    needs_confirmation: bool = False


def settle(
    transaction: Transaction,
    call: Call,
    capability: Capability,
    arguments: str,
    decision: Decision,
    config: Config,
) -> Settlement:
    """Consume an approval, or open or join a request. A dry run only looks."""
    connection, principal = transaction.connection, call.caller.principal
    binding = transaction.keys.keyed_hash(digest_of([principal.id, capability.name, capability.digest, call.arguments]))
    same_call = APPROVAL.c.state.in_(LIVE), APPROVAL.c.principal == principal.id, APPROVAL.c.binding == binding
    request = next(
        iter(find(connection, transaction.now, *same_call, APPROVAL.c.expires > stamp(transaction.now))), None
    )
    if request and request.state is State.REJECTED:
        return _rejection(request, decision)

    # Votes count against the rules that match now, not those that matched when the request was opened.
    votes = request.votes if request else []
    for_caller = [it for it in decision.requirements if it.approvers == CALLER and config.approvals.caller_confirmation]
    if call.confirmation is Confirmation.IMPOSSIBLE:
        for_caller = []
    for_people = [it for it in decision.requirements if it not in for_caller]
    needs_people = bool(unmet(for_people, votes))
    needs_confirmation = not call.confirmation.given and bool(unmet(for_caller, votes))
    allowed = not needs_people and not needs_confirmation

    if call.dry_run or not (request or needs_people):
        return Settlement(decision, allowed, needs_confirmation=needs_confirmation)
    if request is None:
        return _open(transaction, call, binding, arguments, decision, for_people, config, needs_confirmation)
    if allowed:
        replace(request, state=State.USED).save(connection)
        return Settlement(decision, True, request.id, tuple(vote.voter for vote in votes))
    if needs_people:
        replace(request, state=State.PENDING, requirements=for_people, reason=visible(decision.reason)).save(connection)
    return Settlement(decision, False, request.id if needs_people else None, needs_confirmation=needs_confirmation)


def _rejection(request: Request, decision: Decision) -> Settlement:
    """It stands until the request would have expired, so that an agent cannot wear people down."""
    reason = request.votes[-1].reason
    refusal = Decision.refusal(Cause.REJECTED, "an approver rejected this call" + (f": {reason}" if reason else ""))
    return Settlement(replace(refusal, rules=decision.rules), approval_id=request.id)


def _open(
    transaction: Transaction,
    call: Call,
    binding: str,
    arguments: str,
    decision: Decision,
    requirements: list[Requirement],
    config: Config,
    needs_confirmation: bool,
) -> Settlement:
    principal, now = call.caller.principal, transaction.now
    waiting = select(func.count()).where(is_pending(now), APPROVAL.c.principal == principal.id)
    if transaction.connection.execute(waiting).scalar_one() >= config.approvals.max_open:
        reason = f"the limit of {config.approvals.max_open} open requests for approval is reached (approvals.max_open)"
        return Settlement(Decision.refusal(Cause.LIMIT, reason))
    request = Request(
        id=new_id("apr"),
        state=State.PENDING,
        binding=binding,
        principal=principal.id,
        owner=principal.owner,
        capability=call.capability,
        arguments=arguments,
        reason=visible(decision.reason),
        requirements=requirements,
        votes=[],
        call=call.id,
        created=stamp(now),
        expires=stamp(now, config.approvals.expires),
    )
    transaction.connection.execute(insert(APPROVAL), asdict(request))
    outbox.post(transaction, config.webhooks_for("approval"), "approval.requested", request.notice(), request.expires)
    return Settlement(decision, approval_id=request.id, needs_confirmation=needs_confirmation)
