"""The gate. Every call from every transport and every plan goes through `Gate.submit`, in this order:

1. Check limits, freeze the arguments, find the capability, and validate against its schema.
2. Gather facts and history, reading the clock once.
3. Decide. Foresign's own files are refused whatever the rules say.
4. Settle the approval, if one is required, unless the call is a plan step that has already been sent.
5. Commit the signed decision, in the same transaction as 4 and as the change to history. If what it rested
   on has changed, start again.
6. Call the handler, with the receipt from 5.
7. Record the outcome.

A call refused at any step is recorded too. If 5 fails, there is no receipt, and nothing runs.
"""

import asyncio
import time
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

import structlog

from foresign.capabilities.arguments import Frozen, freeze
from foresign.capabilities.registry import Registry
from foresign.config import Config
from foresign.errors import ArgumentError, StoreError
from foresign.gate.controls import Controls
from foresign.gate.dispatcher import Dispatcher
from foresign.gate.examiner import Examiner
from foresign.gate.judgement import Judgement, Receipt, commit
from foresign.gate.memory import Memory
from foresign.gate.own_files import OwnFiles
from foresign.gate.traffic import Traffic
from foresign.model.call import Call, Channel, Response, Ruling
from foresign.model.decision import Cause, Decision, Effect
from foresign.model.history import NO_HISTORY
from foresign.model.principal import Caller
from foresign.model.secrets import Hidden
from foresign.model.text import JsonObject, shorten
from foresign.policy.keeper import PackKeeper
from foresign.store.incidents import Incidents
from foresign.store.log import Transaction
from foresign.store.store import Store, Urgency
from foresign.telemetry import Meter, describe_bug

Committed = tuple[Ruling, Receipt | None]

MAX_ATTEMPTS = 100
NO_CHANNEL = Channel()

logger = structlog.get_logger()


class Gate:
    def __init__(
        self,
        config: Config,
        registry: Registry,
        keeper: PackKeeper,
        store: Store,
        controls: Controls,
        incidents: Incidents,
        meter: Meter,
    ) -> None:
        self.own_files = OwnFiles(config)
        self.traffic = Traffic(config.limits)
        self._config = config
        self._registry = registry
        self._keeper = keeper
        self._store = store
        self._controls = controls
        self._incidents = incidents
        self._meter = meter
        self._memory = Memory(store, config.history)
        self._examiner = Examiner(self.own_files, self._memory.recall)
        self._dispatcher = Dispatcher(store, config.audit, self.traffic, meter)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def submit(self, call: Call, channel: Channel = NO_CHANNEL) -> Response:
        server = self._server_of(call)
        if reason := self.traffic.admit(call.id, server):  # 1
            return self.turn_away(call.caller, reason)
        receipt = None
        try:
            ruling, receipt = await self._decide(call, channel.trace.get("traceparent"))  # 1 to 5
            if receipt is None:
                return Response(ruling)
            outcome = await self._dispatcher.dispatch(receipt, channel)  # 6, 7
            self._memory.learn(receipt.call, self._keeper.pack, receipt.binding.capability, outcome.result)
            return Response(ruling, outcome)
        finally:
            self.traffic.release(server)
            if receipt is None:
                self.traffic.unsettled.discard(call.id)

    async def _decide(self, call: Call, traceparent: str | None) -> Committed:
        try:
            arguments = freeze(call.arguments, self._config.limits)  # 1
        except ArgumentError as error:
            return (await self.refuse(call, Decision.refusal(Cause.INVALID_ARGUMENTS, str(error)))).ruling, None
        call, started = replace(call, arguments=arguments.value, traceparent=traceparent), time.perf_counter()
        judged = await self._judge(call, arguments)  # 1 to 3
        self._meter.timed("decide", time.perf_counter() - started)
        if committed := await self._commit(judged) or await self._again(call, arguments):  # 4, 5
            return committed
        return (
            await self.refuse(call, Decision.refusal(Cause.LIMIT, "what the decision rests on keeps changing"))
        ).ruling, None

    async def _again(self, call: Call, arguments: Frozen) -> Committed | None:
        """A principal's calls take turns here, or each would keep changing the history that the others rest on."""
        async with self._turns.setdefault(call.caller.principal.id, asyncio.Lock()):
            for _ in range(MAX_ATTEMPTS):
                if committed := await self._commit(await self._judge(call, arguments)):
                    return committed
        return None

    async def refuse(self, call: Call, refusal: Decision, *, registered: bool = False) -> Response:
        """Record a call that was refused before it could be judged. `registered` vouches for a front's name."""
        registered = registered or call.capability in self._registry.by_name
        judged = Judgement(call, self._keeper.pack, self._store.log.clock(), refusal, registered)
        committed = await self._commit(judged)
        return Response(committed[0] if committed else Ruling(refusal))

    async def secrets_in(self, calls: list[tuple[str, JsonObject]]) -> list[Hidden | None]:
        """For whoever would store these capabilities' arguments before they are submitted."""
        for server in {self._registry.servers.get(name.partition(".")[0]) for name, _ in calls}:
            if server and server.first_start:
                await server.settled()
        controls = await self._controls.latest()
        return [controls.hide(name, arguments, self._keeper.pack, self._store.log.keys) for name, arguments in calls]

    def turn_away(self, caller: Caller, reason: str) -> Response:
        """Refuse at once for want of room. Such refusals are counted in the log, which may be what is overloaded."""
        self._incidents.report("overload", reason, caller.principal.id)
        self._meter.decided("", Effect.DENY, Cause.LIMIT)
        return Response(Ruling(Decision.refusal(Cause.LIMIT, reason)))

    def refuse_soon(self, call: Call, refusal: Decision) -> None:
        """Record a message that never became a call, without waiting for the disk."""
        judged = Judgement(call, self._keeper.pack, self._store.log.clock(), refusal)
        self._store.write_soon(partial(self._record, judged=judged))

    async def _judge(self, call: Call, arguments: Frozen) -> Judgement:
        server = self._registry.servers.get(call.capability.partition(".")[0])
        if server and server.problem:
            await server.reach()
        pack, now = self._keeper.pack, self._store.log.clock()  # 2
        binding = self._registry.by_name.get(call.capability)
        judgement = partial(Judgement, call, pack, now, registered=bool(binding), arguments=arguments, binding=binding)
        if binding is None or (server and server.problem):
            return judgement(self._why_missing(call.capability))
        try:
            decision, situation = await self._examiner.examine(
                call, arguments, binding.capability, binding.schema, pack, now
            )
            return judgement(decision, situation=situation)
        except StoreError:
            return judgement(Decision.refusal(Cause.UNAVAILABLE, "the history of earlier calls cannot be read"))
        except Exception as error:
            logger.error("a call could not be judged", call=call.id, **describe_bug(error))
            return judgement(Decision.refusal(Cause.POLICY_ERROR, "an internal error stopped the decision"))

    def _why_missing(self, capability: str) -> Decision:
        name, _, tool = capability.partition(".")
        server = self._registry.servers.get(name)
        if server and server.problem:
            return Decision.refusal(Cause.UNAVAILABLE, f"the upstream {name} is unavailable: {server.problem}")
        if server and tool in server.rejected:
            return Decision.refusal(Cause.UNAVAILABLE, f"{capability} is unavailable: {server.rejected[tool]}")
        return Decision.refusal(Cause.UNKNOWN_CAPABILITY, f"Unknown capability {shorten(capability)!r}")

    async def _commit(self, judged: Judgement) -> Committed | None:
        """Return None if the judgement has gone stale."""

        def job(transaction: Transaction) -> Committed | None:
            if judged.binding and not self._still_holds(transaction, judged):
                return None
            return self._record(transaction, judged)

        urgency = Urgency.ALONE if self.traffic.in_flight == 1 else Urgency.NOW
        written, started = self._store.write(job, urgency), time.perf_counter()
        try:
            committed = await asyncio.shield(written)
        except asyncio.CancelledError:
            written.add_done_callback(self._abandon)
            raise
        except StoreError as error:
            logger.error("a decision could not be recorded", call=judged.call.id, cause=str(error))
            reason = "the audit log cannot be written, and no call runs without its record"
            committed = Ruling(Decision.refusal(Cause.NOT_RECORDED, reason)), None
        self._meter.timed("commit", time.perf_counter() - started)
        if committed:
            self._signal(judged, committed[0])
        return committed

    def _signal(self, judged: Judgement, ruling: Ruling) -> None:
        call, decision = judged.call, ruling.decision
        if not call.dry_run:
            self._meter.decided(self._server_of(call), decision.effect, decision.cause or "")
        names = {"principal": call.caller.principal.id, "capability": call.capability if judged.registered else None}
        # Over stdio these lines end up in a desktop client's files, where the calls that ran are only noise.
        log = logger.debug if ruling.allowed and call.caller.transport == "stdio" else logger.info
        log("decided", call=call.id, decision=decision.effect, record=ruling.record, **names)

    def _server_of(self, call: Call) -> str:
        return name if (name := call.capability.partition(".")[0]) in self._registry.servers else ""

    def _record(self, transaction: Transaction, judged: Judgement) -> Committed:
        call, controls = judged.call, self._controls.within(transaction)
        if judged.binding and (
            objection := controls.objection(call.caller.principal, judged.binding.capability, transaction.now)
        ):
            judged = replace(judged, decision=objection)
        if judged.arguments and (
            hidden := controls.hide(call.capability, call.arguments, judged.pack, transaction.keys)
        ):
            judged = judged.hiding(hidden)
        ruling, receipt = commit(transaction, judged, self._config, self.traffic.process)
        if receipt and judged.situation:
            self._memory.remember(transaction, call.caller, judged.pack, judged.situation)
        return ruling, receipt

    def _still_holds(self, transaction: Transaction, judged: Judgement) -> bool:
        call, pack, situation = judged.call, judged.pack, judged.situation
        if pack is not self._keeper.pack or judged.binding is not self._registry.by_name.get(call.capability):
            return False
        if situation is None or situation.history is NO_HISTORY:
            return True
        return situation.history == self._memory.read(transaction.connection, call, pack, situation)

    def _abandon(self, written: "asyncio.Future[Committed | None]") -> None:
        if not written.exception() and (committed := written.result()) and committed[1]:
            self._dispatcher.abandon(committed[1])
