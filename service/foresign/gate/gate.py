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
from foresign.gate.judgement import Judgement
from foresign.gate.memory import Memory
from foresign.gate.own_files import OwnFiles
from foresign.gate.recorder import Committed, Recorder
from foresign.gate.traffic import Traffic
from foresign.model.call import Call, Channel, Response, Ruling
from foresign.model.decision import Cause, Decision, Effect
from foresign.model.principal import Caller
from foresign.model.secrets import Hidden
from foresign.model.text import JsonObject, shorten
from foresign.policy.keeper import PackKeeper
from foresign.store.incidents import Incidents
from foresign.store.store import Store
from foresign.telemetry import Meter, describe_bug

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
        self._recorder = Recorder(
            config, registry, keeper, store, controls, self._memory, self.traffic, meter, self._dispatcher.abandon
        )
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def submit(self, call: Call, channel: Channel = NO_CHANNEL) -> Response:
        server = self._registry.server_of(call.capability)
        if reason := self.traffic.admit(call.id, server):  # 1
            return self.turn_away(call.caller, reason)
        receipt = None
        try:
            ruling, receipt = await self._decide(call, channel.trace.get("traceparent"))  # 1 to 5
            if receipt is None:
                return Response(ruling)
            outcome = await self._dispatcher.dispatch(receipt, channel)  # 6, 7
            await self._memory.learn(receipt.call, self._keeper.pack, receipt.binding.capability, outcome.result)
            return Response(ruling, outcome)
        finally:
            self.traffic.release(server)
            if receipt is None:
                self.traffic.settle(call.id)

    async def refuse(self, call: Call, refusal: Decision, *, registered: bool = False) -> Response:
        """Record a call that was refused before it could be judged. `registered` vouches for a front's name."""
        return Response((await self._refused(call, refusal, registered=registered))[0])

    def refuse_soon(self, call: Call, refusal: Decision) -> None:
        """Record a message that never became a call, without waiting for the disk."""
        self._recorder.commit_soon(Judgement(call, self._keeper.pack, self._store.log.clock(), refusal))

    def turn_away(self, caller: Caller, reason: str) -> Response:
        """Refuse at once for want of room. Such refusals are counted in the log, which may be what is overloaded."""
        self._incidents.report("overload", reason, caller.principal.id)
        self._meter.decided("", Effect.DENY, Cause.LIMIT)
        return Response(Ruling(Decision.refusal(Cause.LIMIT, reason)))

    async def secrets_in(self, calls: list[tuple[str, JsonObject]]) -> list[Hidden | None]:
        """For whoever would store these capabilities' arguments before they are submitted."""
        for server in {self._registry.servers.get(name.partition(".")[0]) for name, _ in calls}:
            if server and server.first_start:
                await server.settled()
        controls = await self._controls.latest()
        return [controls.hide(name, arguments, self._keeper.pack, self._store.log.keys) for name, arguments in calls]

    async def _decide(self, call: Call, traceparent: str | None) -> Committed:
        try:
            arguments = freeze(call.arguments, self._config.limits)  # 1
        except ArgumentError as error:
            return await self._refused(call, Decision.refusal(Cause.INVALID_ARGUMENTS, str(error)))
        call = replace(call, arguments=arguments.value, traceparent=traceparent)
        if committed := await self._attempt(call, arguments):
            return committed
        # A principal's calls take turns from here, or each would keep changing the history that the others rest on.
        async with self._turns.setdefault(call.caller.principal.id, asyncio.Lock()):
            for _ in range(MAX_ATTEMPTS):
                if committed := await self._attempt(call, arguments):
                    return committed
        return await self._refused(call, Decision.refusal(Cause.LIMIT, "what the decision rests on keeps changing"))

    async def _attempt(self, call: Call, arguments: Frozen) -> Committed | None:
        started = time.perf_counter()
        judged = await self._judge(call, arguments)  # 1 to 3
        self._meter.timed("decide", time.perf_counter() - started)
        return await self._recorder.commit(judged)  # 4, 5

    async def _refused(self, call: Call, refusal: Decision, *, registered: bool = False) -> Committed:
        registered = registered or call.capability in self._registry.by_name
        judged = Judgement(call, self._keeper.pack, self._store.log.clock(), refusal, registered)
        return await self._recorder.commit(judged) or (Ruling(refusal), None)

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
