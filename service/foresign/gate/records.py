"""What goes into a call's two records. The body is permanent, so whatever an agent typed goes in the details."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256

from foresign.approvals.clearance import Clearance, Held, fingerprints_by_argument, fingerprints_of
from foresign.approvals.grant_scope import grant_scope_of
from foresign.approvals.likeness import likeness_of
from foresign.errors import ArgumentError, ForesignError, ScanError
from foresign.facts.fact import FactContext
from foresign.facts.gather import notes_on, shown_of, shown_without_secrets
from foresign.gate.controls import NO_SECRETS, Secrets
from foresign.gate.redaction import Masking, mask_message
from foresign.model.arguments import Frozen
from foresign.model.call import Call, Confirmation, Outcome, Ruling
from foresign.model.capability import Capability
from foresign.model.decision import CALLER, DEFAULT_APPROVERS, Cause, Decision, Effect, freed_by
from foresign.model.grant_scope import GrantScope
from foresign.model.history import NO_DELTA, NO_HISTORY, HistoryDelta
from foresign.model.principal import Principal
from foresign.model.secrets import Hidden
from foresign.model.text import JsonObject, digest_of, shorten, to_json
from foresign.policy.pack import Pack
from foresign.store.keys import KeyFile
from foresign.store.log import Transaction
from foresign.store.records import Entry
from foresign.store.tables import Dispatch
from foresign.tools.binding import Binding

UNKNOWN_CAPABILITY = "unknown"
TELLING_WHEN_EMPTY = ("planned", "project")
"""Replay takes their absence to mean that nobody looked."""
REPEATED = ("requested", "arguments", "context")
NOT_JUDGED = Decision.refusal(Cause.POLICY_ERROR, "the call has not been judged")


def grounds_of(principal: Principal, pack: Pack) -> str:
    return digest_of([pack.digest, sorted(principal.groups), dict(principal.claims)])


@dataclass
class Draft:
    """A decision's record in the making. The gate fills it in as far as the call gets."""

    call: Call
    pack: Pack
    now: datetime
    decision: Decision
    server: str
    has_known_name: bool
    trace: Mapping[str, str] = field(default_factory=dict)
    arguments: Frozen | None = None
    is_large: bool = False
    stored: Dispatch | None = None
    """The step whose stored result is asked for."""
    binding: Binding | None = None
    pin: str | None = None
    """The digest of the accepted definition that the tool's own counts as."""
    is_converted: bool = False
    subject: FactContext | None = None
    secrets: Secrets = NO_SECRETS
    hidden: Hidden | None = None
    fingerprints: tuple[str, ...] = ()
    reach: GrantScope | None = None
    decline_key: str = ""
    thread: str | None = None
    details: dict[str, str] = field(default_factory=dict)

    @property
    def is_registered(self) -> bool:
        return self.has_known_name or self.binding is not None

    @property
    def history_delta(self) -> HistoryDelta:
        if self.subject:
            return self.subject.history_delta
        if self.stored:  # reading a result again is reading it, even once its tags were cleared
            server, _, tool = self.call.capability.partition(".")
            return HistoryDelta(
                self.pack.tags_of(self.binding.capability if self.binding else Capability(server, tool))
            )
        return NO_DELTA

    @property
    def expected_delta(self) -> HistoryDelta | None:
        """None where only the commit can tell whether the call runs."""
        if self.call.unpermitted:
            return None
        if self.decision.effect is Effect.DENY or self.call.dry_run:
            return NO_DELTA
        return self.history_delta if self.decision.effect is Effect.ALLOW else None

    def went_as_expected(self, authorized: tuple[Ruling, object] | None) -> bool:
        return authorized is not None and authorized[0].decision.effect is self.decision.effect

    def repeat(self, earlier: Entry) -> None:
        """Say of this call what that decision's record says."""
        body, cause = earlier.body, earlier.body.get("cause")
        reason = f"it was asked about as {body['call']}, and got no permit"
        self.decision = Decision(Effect(body["decision"]), reason, tuple(body["rules"]), cause=cause and Cause(cause))
        self.details = {name: detail["value"] for name, detail in earlier.sealed.items() if name in REPEATED}

    def finish(self, keys: KeyFile) -> None:
        """Do all that grows with the arguments now, as everybody waits for the transaction."""
        if self.arguments:
            try:
                known = [self.binding.capability.shape] if self.binding else []
                self.hidden = self.secrets.hide(self.call.arguments, keys, *known)
            except (ArgumentError, ScanError, RecursionError) as error:
                reason = str(error) if isinstance(error, ForesignError) else "the arguments are nested too deeply"
                self.decision, self.subject = Decision.refusal(Cause.INVALID_ARGUMENTS, reason), None
                return
            self.details["arguments"] = to_json(self.hidden.arguments) if self.hidden else self.arguments.text
        if self.decision.effect is not Effect.ALLOW:  # it may quote the call
            self.decision = replace(self.decision, reason=self.secrets.mask(self.decision.reason))
        if self.hidden:
            self.decision = replace(self.decision, reason=self.hidden.scrub(self.decision.reason))
        if self.subject:
            self.details["context"] = to_json(self._context(self.subject))
        is_held = self.decision.effect is Effect.REQUIRE_APPROVAL or self.call.confirmation is Confirmation.DECLINED
        if is_held:
            self.decline_key = fingerprints_of(self.call, "", keys)[0]
        if is_held and self.binding:
            definition = self.pin or self.binding.capability.digest
            self.fingerprints, self.reach = fingerprints_of(self.call, definition, keys), self._reach(definition, keys)

    def _reach(self, definition: str, keys: KeyFile) -> GrantScope | None:
        if not (self.subject and self.decision.requirements and all(it.grant for it in self.decision.requirements)):
            return None
        free = freed_by(self.decision.requirements)
        masked = self.hidden.arguments if self.hidden else self.call.arguments
        try:
            like = likeness_of(self.subject, masked)
            fingerprints = fingerprints_by_argument(like.forms, keys)
            reach = grant_scope_of(self.subject, self.pack.digest, definition, free, fingerprints, like)
        except ArgumentError:
            return None
        terms = [*reach.terms.values(), *reach.folders, *reach.destinations] if reach else []
        return None if self.hidden and self.hidden.scrub(terms) != terms else reach  # it would be stored

    def as_held(self) -> Held:
        shown = self.details.get("arguments", "{}")
        return Held(self.call, self.decision, self.fingerprints, self.decline_key, shown, self.reach)

    def append_to(self, transaction: Transaction, clearance: Clearance, process: str | None) -> Ruling:
        """`process` is the one that gives the permit, if any does."""
        call, decision = self.call, clearance.decision
        details = {
            "reason": decision.reason,
            "requested": None if self.is_registered else shorten(call.capability),
            "trace": self.trace.get("traceparent"),
            "tracestate": self.trace.get("tracestate"),
            "step": call.step and call.step.step,
            "scope": None if self.subject else call.caller.history_scope,
        }
        if not self.is_registered or self.trace or decision.cause:  # then the agent wrote some of these
            details = self.secrets.mask(details)
        texts = {name: to_json(value) for name, value in details.items() if value is not None}
        record = transaction.append("decision", self._fields(clearance, process), texts | self.details, time=self.now)
        return Ruling(
            decision,
            clearance.allowed,
            record,
            clearance.approval_id,
            clearance.needs_confirmation,
            self.history_delta,
            self.hidden,
            notes_on(self.subject) if self.subject and not (clearance.allowed or self.hidden) else (),
            call.arguments if self.is_converted else None,
            clearance.grant_id,
        )

    def _fields(self, clearance: Clearance, process: str | None) -> JsonObject:
        call, decision = self.call, clearance.decision
        is_handed_out = bool(self.stored) and clearance.allowed
        asks_the_caller = any(it.approvers == CALLER for it in decision.requirements)
        is_left_to_host = clearance.allowed and asks_the_caller and not clearance.grant_id
        optional = {
            "owner": call.caller.principal.owner,
            "cause": decision.cause,
            "failed_rules": decision.failed_rules,
            "definition": self.pin or (self.binding and self.binding.capability.digest),
            "dry_run": call.dry_run and not (is_handed_out or call.unpermitted),
            "unpermitted": call.unpermitted,
            "skipped": call.skipped,
            "stored_result": is_handed_out,
            "incomplete": call.incomplete,
            "converted": self.is_converted,
            "secrets": bool(self.hidden),
            "redact": list(dict.fromkeys(it.rule for it in decision.redactions)),
            "plan": call.step and call.step.plan,
            "required": self._required(decision),
            "approval": clearance.approval_id,
            "first_attempt": self.thread,
            "approvers": clearance.approvers,
            "grant": clearance.grant_id,
            "confirmation": call.confirmation.given
            and decision.effect is Effect.REQUIRE_APPROVAL
            and (call.confirmation is not Confirmation.HOST or is_left_to_host)
            and call.confirmation,
            "process": not call.enforcer and process,
            "enforced_by": call.enforcer and call.enforcer.id,
        }
        return {
            "call": call.id,
            "principal": call.caller.principal.id,
            "capability": call.capability if self.is_registered else UNKNOWN_CAPABILITY,
            "decision": decision.effect,
            "rules": decision.rules,
            "policy": self.pack.digest,
            "dispatched": process is not None,
            "transport": call.caller.transport,
            **{name: value for name, value in optional.items() if value},
        }

    def _required(self, decision: Decision) -> dict[str, int]:
        """How many of each group had to agree. A name that a rule built from the call stays out of the body."""
        by_quorum = sorted(decision.requirements, key=lambda it: it.quorum)
        return {it.approvers if self.pack.spells(it.approvers) else DEFAULT_APPROVERS: it.quorum for it in by_quorum}

    def _context(self, subject: FactContext) -> JsonObject:
        """The rest of what the decision depended on, so that it can be made again."""
        principal = self.call.caller.principal
        parts: JsonObject = {"groups": sorted(principal.groups), "claims": dict(principal.claims)}
        parts["tags"] = sorted(subject.history_delta.tags)
        if self.hidden:  # the rest is worked out from the arguments, and a call with a secret is never replayed
            parts |= shown_without_secrets(subject, self.hidden.arguments)
        else:
            readings = self.call.enforcer.readings if self.call.enforcer else {}
            parts |= subject.machine.notes
            parts["history"] = subject.history is not NO_HISTORY and subject.history.as_json()
            parts |= {"facts": shown_of(subject), "enforcers_word": self.secrets.mask(readings)}
        kept = {name: part for name, part in parts.items() if part or name in TELLING_WHEN_EMPTY}
        return {"scope": self.call.caller.history_scope, **kept}


def outcome_details(
    outcome: Outcome, hidden: Hidden | None, masking: Masking, max_bytes: int, keys: KeyFile
) -> dict[str, str]:
    """Past `max_bytes`, a fingerprint and a size stand for the value."""
    details = {}
    for name, value in {"result": outcome.result, **({"answers": outcome.answers} if outcome.answers else {})}.items():
        value = (mask_message(masking, value) if isinstance(value, dict) else masking.mask(value)).value
        if len(text := to_json(value)) <= max_bytes and hidden:
            text = to_json(hidden.scrub(value))
        if len(text) <= max_bytes:
            details[name] = text
        else:  # a plain hash of a text that repeats a secret would let the secret be guessed
            digest = {"keyed_hash": keys.keyed_hash(text)} if hidden else {"sha256": sha256(text.encode()).hexdigest()}
            details[f"{name}_digest"] = to_json({**digest, "bytes": len(text)})
    return details
