"""What operators have set that stops a call whatever the rules say."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from foresign.errors import StoreError
from foresign.identity.tokens import Token, all_tokens
from foresign.model.capability import Capability, Kind
from foresign.model.decision import Cause, Decision
from foresign.model.principal import Principal
from foresign.model.secrets import Hidden, hide
from foresign.model.shape import Shape
from foresign.model.text import JsonObject
from foresign.policy.pack import Pack
from foresign.store import pins
from foresign.store.keys import KeyFile
from foresign.store.log import READ_REVISION, Transaction
from foresign.store.pauses import EVERYTHING, Pause, in_force, target_of
from foresign.store.store import Store

POLL_SECONDS = 1


@dataclass(frozen=True)
class Snapshot:
    revision: int | None = None
    pins: Mapping[str, str] = field(default_factory=dict)
    pauses: Mapping[str, Pause] = field(default_factory=dict)
    tokens: Mapping[str, Token] = field(default_factory=dict)
    secret_schemas: Mapping[str, list[Shape]] = field(default_factory=dict)

    @classmethod
    def read(cls, connection: Connection, revision: int) -> "Snapshot":
        tokens = {token.digest: token for token in all_tokens(connection)}
        return cls(
            revision,
            pins.pinned_digests(connection),
            in_force(connection),
            tokens,
            pins.schemas_with_secrets(connection),
        )

    def hide(self, capability: str, arguments: JsonObject, pack: Pack, keys: KeyFile) -> Hidden | None:
        """By the capability's name, so that it works while the upstream is down."""
        if "." not in capability:  # a plan's step that gives a tool's MCP name is refused, but must not leak
            meant = capability.replace("__", ".", 1)
            capability = next((name for name in self.pins if name.endswith(f".{meant}")), meant)
        names, shapes = pack.secret_arguments_of(capability), self.secret_schemas.get(capability, [])
        return hide(arguments, names, shapes, keys.keyed_hash) if names or shapes else None

    def holds_back(self, capability: Capability) -> bool:
        return capability.kind is Kind.UPSTREAM_TOOL and self.pins.get(capability.name) != capability.digest

    def objection(self, principal: Principal, capability: Capability, now: datetime) -> Decision | None:
        if self.pauses:
            for target in (EVERYTHING, target_of(principal=principal.id), target_of(upstream=capability.server)):
                if pause := self.pauses.get(target):
                    reason = f"an operator has paused {target}" + (f": {pause.reason}" if pause.reason else "")
                    return Decision.refusal(Cause.PAUSED, reason)
        if (token := self.tokens.get(principal.credential or "")) and (state := token.state(now)) != "active":
            return Decision.refusal(Cause.CREDENTIAL_ENDED, f"the token is {state}")
        if self.holds_back(capability):
            reason = f"the definition of {capability.name} has changed, and an operator has not yet accepted the change"
            return Decision.refusal(Cause.DEFINITION_CHANGED, reason)
        return None


class Controls:
    """Every decision's transaction reads the head's revision, so a change takes effect at once in every process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._snapshot = Snapshot()

    def within(self, transaction: Transaction) -> Snapshot:
        return self._at(transaction.connection, transaction.revision)

    async def latest(self) -> Snapshot:
        with suppress(StoreError):
            if await self._store.revision() != self._snapshot.revision:
                return await self._store.read(lambda it: self._at(it, it.execute(READ_REVISION).scalar_one()))
        return self._snapshot

    async def pin(self, capabilities: list[Capability]) -> None:
        await self._store.write(partial(pins.observe, capabilities=capabilities))

    async def watch(self, on_acceptance: Callable[[], None]) -> None:
        before = await self.latest()
        while True:
            await asyncio.sleep(POLL_SECONDS)
            now = await self.latest()
            if now is not before and not before.pins.items() <= now.pins.items():
                on_acceptance()
            before = now

    def _at(self, connection: Connection, revision: int) -> Snapshot:
        if (snapshot := self._snapshot).revision != revision:
            snapshot = self._snapshot = Snapshot.read(connection, revision)
        return snapshot
