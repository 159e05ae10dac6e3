"""A call that has been decided and not yet recorded, and the transaction that records it."""

from dataclasses import dataclass, replace
from datetime import datetime

from foresign.approvals.settle import Settlement, settle
from foresign.capabilities.arguments import Frozen
from foresign.capabilities.binding import Binding
from foresign.config import Config
from foresign.model.call import Call, Ruling
from foresign.model.decision import DEFAULT_APPROVERS, Cause, Decision, Effect
from foresign.model.history import NO_FOOTPRINT
from foresign.model.secrets import Hidden
from foresign.model.text import JsonObject, shorten, to_json
from foresign.policy.document import Situation
from foresign.policy.pack import Pack
from foresign.store.claims import claim, is_claimed
from foresign.store.log import Transaction

UNKNOWN_CAPABILITY = "unknown"


@dataclass(frozen=True)
class Judgement:
    """The later fields are there as far as the call got."""

    call: Call
    pack: Pack
    now: datetime
    decision: Decision
    registered: bool = False
    arguments: Frozen | None = None
    binding: Binding | None = None
    situation: Situation | None = None
    hidden: Hidden | None = None

    def hiding(self, hidden: Hidden) -> "Judgement":
        """As it may be stored. The call itself keeps its real arguments."""
        decision = replace(self.decision, reason=hidden.scrub(self.decision.reason))
        arguments = Frozen(hidden.arguments, to_json(hidden.arguments), 0)
        return replace(self, decision=decision, arguments=arguments, hidden=hidden)


@dataclass(frozen=True)
class Receipt:
    """Shows that a decision to run this call is on disk. Only `commit` makes one."""

    call: Call
    binding: Binding
    hidden: Hidden | None


def commit(transaction: Transaction, judged: Judgement, config: Config, process: str) -> tuple[Ruling, Receipt | None]:
    call, binding = judged.call, judged.binding
    settled = Settlement(judged.decision, allowed=judged.decision.effect is Effect.ALLOW)
    if call.step and not call.dry_run and is_claimed(transaction.connection, call.step):
        settled = Settlement(Decision.refusal(Cause.ALREADY_DISPATCHED, "this step has already been dispatched"))
    elif judged.decision.effect is Effect.REQUIRE_APPROVAL and binding and judged.arguments:
        settled = settle(transaction, call, binding.capability, judged.arguments.text, judged.decision, config)
    receipt = Receipt(call, binding, judged.hidden) if binding and settled.allowed and not call.dry_run else None
    fields, details = _fields(judged, settled, dispatched=receipt is not None), _details(judged, settled.decision)
    if receipt:
        fields["process"] = process
    record = transaction.append("decision", fields, details, time=judged.now)
    footprint = judged.situation.footprint if judged.situation else NO_FOOTPRINT
    ruling = Ruling(
        settled.decision,
        settled.allowed,
        record,
        settled.approval_id,
        settled.needs_confirmation,
        footprint,
        judged.hidden,
    )
    if receipt and call.step:
        claim(transaction.connection, call.step, ruling)
    return ruling, receipt


def _fields(judged: Judgement, settled: Settlement, *, dispatched: bool) -> JsonObject:
    call, decision = judged.call, settled.decision
    confirmed = call.confirmation.given and decision.effect is Effect.REQUIRE_APPROVAL
    optional = {
        "cause": decision.cause,
        "definition": judged.binding and judged.binding.capability.digest,
        "dry_run": call.dry_run,
        "incomplete": call.incomplete,
        "secrets": bool(judged.hidden),
        "plan": call.step and call.step.plan,
        "required": _required(decision, judged.pack),
        "approval": settled.approval_id,
        "approvers": settled.approvers,
        "confirmation": confirmed and call.confirmation,
    }
    return {
        "call": call.id,
        "principal": call.caller.principal.id,
        "capability": call.capability if judged.registered else UNKNOWN_CAPABILITY,
        "decision": decision.effect,
        "rules": decision.rules,
        "policy": judged.pack.digest,
        "dispatched": dispatched,
        "transport": call.caller.transport,
        **{name: value for name, value in optional.items() if value},
    }


def _required(decision: Decision, pack: Pack) -> dict[str, int]:
    """How many of each group had to agree. A name that a rule built from the call stays out of the body."""
    by_quorum = sorted(decision.requirements, key=lambda it: it.quorum)
    return {it.approvers if pack.spells(it.approvers) else DEFAULT_APPROVERS: it.quorum for it in by_quorum}


def _details(judged: Judgement, decision: Decision) -> dict[str, str]:
    details = {"reason": to_json(decision.reason)}
    if not judged.registered:
        details["requested"] = to_json(shorten(judged.call.capability))
    if judged.call.traceparent:
        details["trace"] = to_json(judged.call.traceparent)
    if judged.call.step:
        details["step"] = to_json(judged.call.step.step)
    if judged.arguments:
        details["arguments"] = judged.arguments.text
    if judged.situation:
        context = {"scope": judged.call.caller.history_scope, **judged.situation.context()}
        if judged.hidden:  # paths and destinations are worked out from the arguments, and such a call is never replayed
            context = {part: context[part] for part in ("scope", "groups", "claims") if part in context}
        details["context"] = to_json(context)
    return details
