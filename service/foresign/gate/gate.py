"""The gate: the one way to a handler, or to a result that a handler once gave.

Four rules order everything here.

A. Nothing runs without a permit, and the only permit is made in step 14, beside the call's signed record. It leaves the
   transaction only once that is on disk.
B. What runs is the copy of the arguments that step 2 or 4 froze. The same copy is judged, approved and recorded.
C. Steps 1 to 7 change nothing. Steps 8 to 14 are one transaction, which first checks that the decision is still
   current. So an approval, a budget and a plan's step are each used up together with the record, or not at all.
D. A call starts out denied, and any doubt leaves it so. A refusal is recorded like any other ruling.

`authorize`
     1. There is room for the call.
     2. The arguments are within their limits, and are frozen.
     3. The capability exists, and its server is up.
     4. The arguments fit its schema, if need be converted and frozen again. Any second reading of them is known.
     5. The facts are worked out, whole or not at all.
     6. No path leads to Foresign's own files, nor a search whose result cannot be masked.
     7. The pack decides, with the caller's history: see policy/decide.py.
     8. The pack, the tool and its secrets are still those that were judged. If not, back to 3.
     9. No pause covers the call.
    10. The caller's token is neither revoked nor expired.
    11. The tool's definition is the pinned one.
    12. History is still what the pack saw. If not, back to 3.
    13. The call is not a step that has been sent before, nobody has said no, and it has its approvals or a grant.
    14. The ruling is recorded. If the call runs, its step is claimed, and it is added to history.
`submit`
    15. The handler is called. What it says meanwhile is masked, as its result will be.
`complete`
    16. Foresign's own secrets are masked, with those in the secret files that the call searched, and what the
        decision's redact rules name. If that fails, the result is withheld.
    17. The outcome is recorded, and history learns from the result before the caller sees it.

For a tool that Foresign does not run, its enforcer takes the place of step 15. Step 14 stores the permit, and `report`
takes it out again, once, for `complete`. `report_unpermitted` records the enforcer's word that a call ran without one.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, cast

import structlog

from foresign.approvals.clearance import Clearance, clear, decline
from foresign.config import Config
from foresign.errors import ArgumentError, OutcomeUnknownError, StoreError
from foresign.facts.files.searched import search_of
from foresign.facts.gather import FROM_SIGHTINGS, gather, policy_input_of
from foresign.gate.admission import Admission
from foresign.gate.attempts import Attempts
from foresign.gate.controls import Controls, ControlsCache, Secrets
from foresign.gate.history.live import HistoryRead, LiveHistory
from foresign.gate.own_files import OwnFiles
from foresign.gate.recorder import Authorized, DecisionListener, Permit, Recorder
from foresign.gate.records import NOT_JUDGED, UNKNOWN_CAPABILITY, Draft, grounds_of
from foresign.gate.redaction import RedactingChannel, Redactor, as_enforceable
from foresign.gate.reload import PackReloader
from foresign.model.arguments import Frozen
from foresign.model.call import Call, Channel, Confirmation, Enforcer, Outcome, Response, Ruling
from foresign.model.capability import Capability
from foresign.model.decision import Cause, Decision, Effect
from foresign.model.history import HistoryDelta
from foresign.model.principal import Caller, Principal
from foresign.model.text import is_large
from foresign.policy.decide import decide
from foresign.policy.pack import Pack
from foresign.store import claims, permits
from foresign.store.incidents import Incidents
from foresign.store.log import Transaction
from foresign.store.records import Entry
from foresign.store.store import Store
from foresign.store.tables import Dispatch
from foresign.support.known_secrets.files import Search
from foresign.support.offload import KeyedLock, Offloader
from foresign.support.telemetry import Meter, describe_bug
from foresign.tools.binding import Binding
from foresign.tools.invoke import invoke
from foresign.tools.registry import Registry
from foresign.tools.schema import fitted, other_reading

T = TypeVar("T")

MAX_ATTEMPTS = 100
BULKY_BYTES = 256 * 1024
NO_CHANNEL = Channel()
UNPERMITTED_PER_MINUTE = 60

logger = structlog.get_logger()


class Gate:
    def __init__(
        self,
        config: Config,
        registry: Registry,
        packs: PackReloader,
        controls: ControlsCache,
        store: Store,
        incidents: Incidents,
        offloader: Offloader,
        meter: Meter,
        listener: DecisionListener | None = None,
    ) -> None:
        self.own_files = OwnFiles(config)
        self.admission = Admission(config.limits)
        self._config = config
        self._registry = registry
        self._packs = packs
        self._controls = controls
        self._store = store
        self._incidents = incidents
        self._offloader = offloader
        self._meter = meter
        self._history = LiveHistory(store, config.history, offloader)
        self._recorder = Recorder(store, config.audit, self.admission, offloader, meter, listener)
        self._bulky_turns = KeyedLock()
        self._threads = Attempts()

    async def submit(self, call: Call, channel: Channel = NO_CHANNEL) -> Response:
        ruling, permit = await self.authorize(call, channel.trace)
        if permit is None:
            return Response(ruling)
        channel = RedactingChannel(channel, permit.redactor)
        try:
            outcome = await invoke(permit.binding, permit.call, channel)  # 15
        except asyncio.CancelledError:
            self._recorder.close(permit, Outcome.of(OutcomeUnknownError("the call was cancelled while it ran")))
            raise
        return Response(ruling, await self.complete(permit, outcome))

    async def authorize(self, call: Call, trace: Mapping[str, str] = NO_CHANNEL.trace) -> Authorized:
        """A permit must be given to `complete`, whatever comes of the call. An enforcer's is stored for `report`."""
        return await self._rule_on(call, trace, None)

    async def complete(self, permit: Permit, outcome: Outcome) -> Outcome:
        """Return what the caller may see."""
        self._controls.own_secrets.read_keys()
        try:
            outcome = await permit.redactor.outcome(outcome)  # 16
        except asyncio.CancelledError:
            self._recorder.close(permit, permit.redactor.withheld(outcome, "its caller left while it was scanned"))
            raise
        self._recorder.close(permit, outcome)  # 17
        if (pack := self._packs.pack).may_need & FROM_SIGHTINGS:
            profile = pack.profile_of(permit.binding.capability)
            if permit.call.enforcer and not permit.call.enforcer.is_trusted:  # the agent could have made it up
                profile = replace(profile, trusted_output=frozenset())
            await self._history.learn(permit.call, profile, outcome.result)
        return outcome

    async def report(self, call: str, enforcer: Enforcer, outcome: Outcome) -> Outcome | None:
        """None unless that call's permit is this enforcer's, and still open."""
        if not (stored := await self._store.write(partial(permits.take, call=call, enforcer=enforcer.id))):
            return None
        asked = await self._store.read(partial(permits.arguments_of, call=call)) if enforcer.is_trusted else None
        enforcer = replace(enforcer, is_trusted=asked is not None)  # without them, an echo would pass for a source
        caller = Caller(Principal(stored.principal), stored.scope, "api")
        made = Call(caller, stored.capability, asked or {}, id=call, enforcer=enforcer)
        waited = (self._store.log.clock() - datetime.fromisoformat(stored.issued)).total_seconds()
        permit = self._permit_for_report(made, frozenset(stored.masks), has_secrets=stored.has_secrets)
        permit.issued -= waited
        shown = await self.complete(permit, outcome)
        await self._recorder.flush()
        return shown

    async def report_unpermitted(self, call: Call, outcome: Outcome, earlier: Entry | None = None) -> Outcome | None:
        """Return its masked result, or None if that is not for the model or the log, as the pack does not allow it.

        The record repeats `earlier`, if that decision is all that is known of the call. Otherwise it is judged now.
        """
        call = replace(call, dry_run=True, unpermitted=True)
        flood = "more calls were reported as run without a permit than are listed"
        if not self._incidents.may_list("unpermitted", flood, cast(Enforcer, call.enforcer).id, UNPERMITTED_PER_MINUTE):
            return None
        if earlier:
            draft = self._refused(call, NOT_JUDGED)
            draft.repeat(earlier)
            ruling = await self._record_refusal(draft)
        else:
            ruling, _ = await self.authorize(call)
        if ruling.record is None:
            raise StoreError(f"the report could not be recorded, as {ruling.decision.reason}")
        if not self._registry.binding_for(call):
            call = replace(call, capability=UNKNOWN_CAPABILITY)
        permit = self._permit_for_report(call, ruling.decision.masked_classes, has_secrets=bool(ruling.hidden))
        search = Search(**ruling.search) if ruling.search else None
        if ruling.allowed and not (search and search.folders):  # without a permit, no enforcer has masked a search
            permit.redactor.search = search if cast(Enforcer, call.enforcer).where.local else None
            shown = await self.complete(permit, outcome)
        else:
            shown, permit.may_repeat_secret, permit.redactor.withheld_status = None, True, outcome.status
            self._recorder.close(permit, outcome)
        await self._recorder.flush()
        return shown

    async def reopen(self, call: Call) -> tuple[Ruling, Dispatch | None]:
        """Hand out a sent step's stored result. Steps 3 to 7 are repeated if the pack or caller changed."""
        stored = await self._store.read(partial(claims.stored_step, key=call.step)) if call.step else None
        if stored is None:
            expired = Decision.refusal(Cause.ALREADY_DISPATCHED, "its plan has expired")
            return (await self.refuse(call, expired)).ruling, None
        ruling, _ = await self._rule_on(call, {}, stored)
        return ruling, stored if ruling.allowed else None

    async def redact_stored(self, call: Call, ruling: Ruling, result: Any) -> Any:
        """Step 16, for a result that was stored before the rule was written. Raises `ScanError`."""
        capability = Capability(*call.capability.partition(".")[::2])
        redactor = self._redactor(call, capability, ruling.decision.masked_classes, self._packs.pack)
        return (await redactor.message({"data": result}))["data"]

    async def refuse(self, call: Call, refusal: Decision, *, registered: bool = False) -> Response:
        """Record a call that was refused before it could be judged. `registered` vouches for a front's name."""
        return Response(await self._record_refusal(self._refused(call, refusal, registered=registered)))

    def refuse_soon(self, call: Call, refusal: Decision) -> None:
        """Record a message that never became a call, without waiting for the disk."""
        self._store.write_soon(partial(self._commit, self._refused(call, refusal), None))

    def turn_away(self, caller: Caller, reason: str) -> Response:
        """Refuse at once for want of room. Such refusals are counted in the log, which may be what is overloaded."""
        self._incidents.report("overload", reason, caller.principal.id)
        self._meter.decided("", Effect.DENY, Cause.LIMIT)
        return Response(Ruling(Decision.refusal(Cause.LIMIT, reason)))

    async def close(self) -> None:
        await self._recorder.drain()

    async def _record_refusal(self, draft: Draft) -> Ruling:
        authorized = await self._recorder.ruling(self._recorder.queue(draft, partial(self._commit, draft, None)))
        return authorized[0] if authorized else Ruling(draft.decision)

    def _permit_for_report(self, call: Call, masks: frozenset[str], *, has_secrets: bool) -> Permit:
        binding, pack = self._registry.externals.binding_even_if_gone(call.capability), self._packs.pack
        masking = self._controls.masking_for_storage(pack)
        secrets = self._controls.last_seen.secrets_of(call.capability, pack, masking, is_known=True)
        redactor = self._redactor(call, binding.capability, masks, pack)
        return Permit(call, binding, None, secrets, redactor, may_repeat_secret=has_secrets)

    async def _rule_on(self, call: Call, trace: Mapping[str, str], stored: Dispatch | None) -> Authorized:
        is_a_no = call.confirmation is Confirmation.DECLINED  # which an agent must not be able to crowd out
        if no_room := self.admission.admit(call.id, self._registry.server_of(call.capability), always=is_a_no):  # 1
            return self.turn_away(call.caller, no_room).ruling, None
        authorized = None
        self._controls.own_secrets.read_keys()
        try:
            authorized = await self._attempt_until_current(call, trace, stored)
            return authorized
        finally:
            if not (authorized and authorized[1]):
                self.admission.leave(call.id)

    async def _attempt_until_current(self, call: Call, trace: Mapping[str, str], stored: Dispatch | None) -> Authorized:
        principal, large = (
            call.caller.principal.id,
            is_large([call.arguments, call.enforcer and call.enforcer.readings]),
        )
        try:
            freezing = partial(self._config.limits.freeze, call.arguments)
            arguments: Frozen | ArgumentError = await self._offloader.run(principal, freezing, large=large)  # 2
        except ArgumentError as error:
            arguments = error
        frozen = arguments if isinstance(arguments, Frozen) else None
        call = replace(call, arguments=frozen.value if frozen else {}, traceparent=trace.get("traceparent"))

        # One principal's bulky records reach the disk one at a time, so that others' can pass between them.
        async with self._bulky_turns.of(principal) if frozen and len(frozen.text) > BULKY_BYTES else nullcontext():
            for _ in range(MAX_ATTEMPTS):
                draft = replace(self._draft(call), arguments=frozen, trace=trace, stored=stored, is_large=large)
                if authorized := await self._attempt(draft, arguments):
                    return authorized
        unsteady = Decision.refusal(Cause.LIMIT, "what the decision rests on keeps changing")
        return (await self.refuse(call, unsteady)).ruling, None

    async def _attempt(self, draft: Draft, arguments: Frozen | ArgumentError) -> Authorized | None:
        """Return None if the decision went out of date before it could be recorded."""
        started = time.perf_counter()
        with HistoryRead(self._history) as recall:
            draft.decision = await self._or_refusal(draft, self._judge(draft, arguments, recall))  # 3 to 7
            controls = self._controls.last_seen
            draft.secrets, draft.pin = self._secrets_of(draft, controls), controls.pin_of(draft.binding)
            await self._off_the_loop(draft, partial(draft.finish, self._store.log.keys))
            self._meter.timed("decide", time.perf_counter() - started)
            commit = self._recorder.queue(draft, partial(self._commit, draft, recall))  # 8 to 14
            recall.queued(commit.written, draft.expected_delta, draft.went_as_expected)
        return await self._recorder.ruling(commit)

    async def _judge(self, draft: Draft, arguments: Frozen | ArgumentError, recall: HistoryRead) -> Decision:
        call = draft.call
        if draft.stored and draft.stored.grounds == grounds_of(call.caller.principal, draft.pack):
            # This pack allowed this very call for this very caller. Time and history have moved on, partly through
            # the plan's own later steps, and judging by them would stop a held plan from ever resuming.
            draft.binding = self._registry.by_name.get(call.capability)
            return Decision(Effect.ALLOW, "")
        if isinstance(arguments, ArgumentError):
            raise arguments

        if refusal := await self._registry.why_not_callable(call):  # 3
            return refusal
        binding = draft.binding = cast(Binding, self._registry.binding_for(call))
        draft.pack, draft.now = self._packs.pack, self._store.log.clock()  # the server may have taken a while
        subject = await draft.pack.fact_context_of(call, binding.capability, draft.now)

        def examine() -> Decision | None:
            server = binding.capability.server
            if not call.incomplete and (converted := fitted(call.arguments, binding.schema, server, self._config)):  # 4
                draft.arguments, draft.is_converted = converted, True
                subject.call = draft.call = replace(call, arguments=converted.value)
            subject.unpacked = other_reading(draft.call.arguments, binding.capability.shape, self._config.limits)
            gather(subject)  # 5
            draft.subject = subject
            subject.once(search_of)  # here, off the loop
            return self.own_files.refusal(subject, draft.pack)  # 6

        if refusal := await self._off_the_loop(draft, examine):
            return refusal
        if call.enforcer and not call.enforcer.can_mask and (search := subject.once(search_of)) and search.folders:
            looking = partial(self._controls.own_secrets.refusal_unless_masked, search, is_local=subject.where.local)
            if refusal := await self._offloader.run(call.caller.principal.id, looking, large=True):
                return refusal
        if draft.stored:
            subject.history_delta = HistoryDelta(subject.history_delta.tags)  # it has been counted
        decision = await decide(draft.pack, policy_input_of(subject, await recall.history_of(subject)))  # 7
        return as_enforceable(decision, call)

    def _commit(self, draft: Draft, recall: HistoryRead | None, transaction: Transaction) -> Authorized | None:
        """Runs in the log's transaction. Returns None, having changed nothing, if the draft is out of date."""
        call, controls = draft.call, self._controls.within(transaction)
        if recall and not self._is_current(draft, controls):  # 8
            return None
        objection = recall and (
            controls.pause_on(call)  # 9
            or controls.ended_credential(call.caller.principal, transaction.now)  # 10
            or controls.changed_definition(draft.binding)  # 11
        )
        if recall and not objection and not recall.still_holds(transaction):  # 12
            return None

        if call.confirmation is Confirmation.DECLINED:  # 13
            clearance = Clearance(decline(transaction, draft.as_held(), self._config))
        elif objection:
            clearance = Clearance(objection)
        elif draft.decision.effect is Effect.DENY:
            clearance = Clearance(draft.decision)
        elif call.unpermitted:
            clearance = Clearance(draft.decision, allowed=bool(recall) and draft.decision.effect is Effect.ALLOW)
        elif draft.stored:
            reason = "it ran earlier, and what was stored of its result is handed out"
            handed_out = Decision(
                Effect.ALLOW, reason, claims.rules_of(draft.stored), redactions=draft.decision.redactions
            )
            clearance = Clearance(handed_out, allowed=True)
        elif call.step and not call.dry_run and claims.is_claimed(transaction.connection, call.step):
            clearance = Clearance(Decision.refusal(Cause.ALREADY_DISPATCHED, "this step has already been dispatched"))
        elif draft.decision.effect is Effect.REQUIRE_APPROVAL:
            clearance = clear(transaction, draft.as_held(), self._config)
        else:
            clearance = Clearance(draft.decision, allowed=True)

        runs = clearance.allowed and not call.dry_run and not draft.stored
        draft.thread = self._threads.of(draft, clearance)
        ruling = draft.append_to(transaction, clearance, self.admission.process if runs else None)  # 14
        if runs or call.unpermitted or (clearance.allowed and draft.stored):
            self._history.add(transaction, call.caller, draft.history_delta, draft.pack.facts)
        if runs and call.step:
            claims.claim(transaction.connection, call.step, ruling, grounds_of(call.caller.principal, draft.pack))
        search = draft.subject.once(search_of) if (runs or call.unpermitted) and draft.subject else None
        if search and call.enforcer:
            ruling = replace(ruling, search=search._asdict())
        if runs and call.enforcer:
            masks, seconds = draft.decision.masked_classes, self._config.http.outcome_deadline
            permits.keep(transaction, call, call.enforcer.id, masks, seconds, has_secrets=bool(draft.hidden))
        if call.enforcer or not (runs and draft.binding):
            return ruling, None
        redactor = self._redactor(call, draft.binding.capability, draft.decision.masked_classes, draft.pack, search)
        return ruling, Permit(call, draft.binding, draft.hidden, draft.secrets, redactor)

    def _redactor(
        self, call: Call, capability: Capability, masks: frozenset[str], pack: Pack, search: Search | None = None
    ) -> Redactor:
        own_secrets, principal = self._controls.own_secrets.known, call.caller.principal.id
        return Redactor(own_secrets, pack.facts.all_detectors, masks, capability, principal, self._offloader, search)

    def _is_current(self, draft: Draft, controls: Controls) -> bool:
        return (
            draft.pack is self._packs.pack
            and draft.binding in (None, self._registry.binding_for(draft.call))
            and draft.secrets == self._secrets_of(draft, controls)
            and draft.pin == controls.pin_of(draft.binding)
        )

    def _secrets_of(self, draft: Draft, controls: Controls) -> Secrets:
        masking = self._controls.masking_for_storage(draft.pack)
        known = controls.secrets_of(draft.call.capability, draft.pack, masking, is_known=draft.is_registered)
        return known.with_those_of(draft.binding.capability) if draft.binding else known

    def _draft(self, call: Call, decision: Decision = NOT_JUDGED, *, registered: bool = False) -> Draft:
        is_registered = registered or self._registry.binding_for(call) is not None
        server = self._registry.server_of(call.capability)
        return Draft(call, self._packs.pack, self._store.log.clock(), decision, server, is_registered)

    def _refused(self, call: Call, refusal: Decision, *, registered: bool = False) -> Draft:
        draft = self._draft(call, refusal, registered=registered)
        return replace(draft, secrets=self._secrets_of(draft, self._controls.last_seen))

    async def _off_the_loop(self, draft: Draft, work: Callable[[], T]) -> T:
        return await self._offloader.run(draft.call.caller.principal.id, work, large=draft.is_large)

    @staticmethod
    async def _or_refusal(draft: Draft, judging: Awaitable[Decision]) -> Decision:
        try:
            return await judging
        except ArgumentError as error:
            return Decision.refusal(Cause.INVALID_ARGUMENTS, str(error))
        except StoreError:
            return Decision.refusal(Cause.UNAVAILABLE, "the history of earlier calls cannot be read")
        except Exception as error:
            logger.error("a call could not be judged", call=draft.call.id, **describe_bug(error))
            return Decision.refusal(Cause.POLICY_ERROR, "an internal error stopped the decision")
