"""History: recalled before a decision, checked again and added to in that decision's own transaction."""

import asyncio
from contextlib import suppress
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from foresign.config import HistoryConfig
from foresign.errors import StoreError
from foresign.model.call import Call
from foresign.model.capability import Capability
from foresign.model.clock import stamp
from foresign.model.history import History
from foresign.model.principal import Caller
from foresign.model.text import JsonObject
from foresign.policy.destinations import sightings_in
from foresign.policy.document import PROVENANCE, Situation
from foresign.policy.pack import Pack
from foresign.store import history
from foresign.store.log import Transaction
from foresign.store.store import Store

MAX_REMEMBERED = 10_000
RETRY_SECONDS = 0.5


class Memory:
    def __init__(self, store: Store, config: HistoryConfig) -> None:
        self._store = store
        self._lifetime = config.expires
        # A tag is stored with this much time to spare, so that most calls need not store it again.
        self._slack = min(60, config.expires / 10)
        self._marked: dict[tuple[str, frozenset[str]], tuple[int, datetime]] = {}

    async def recall(self, call: Call, pack: Pack, situation: Situation) -> History:
        return await self._store.read(lambda connection: self.read(connection, call, pack, situation))

    def read(self, connection: Connection, call: Call, pack: Pack, situation: Situation) -> History:
        scope, now, tags, counters, sightings = call.caller.history_scope, situation.now, None, None, None
        if "tags" in situation.needs:
            tags = history.tags_in(connection, scope, now) | call.assumed.tags
        if "counters" in situation.needs:
            pending, total = (
                call.assumed + situation.footprint,
                partial(history.total, connection, situation.principal.id),
            )
            counters = {
                name: pending.on_top_of(name, total(it.stored_as(name), stamp(now, -it.window)))
                for name, it in pack.facts.counters.items()
            }
        if situation.needs & PROVENANCE:
            values = {self._digest(scope, it.value): it.value for it in situation.destinations}
            sightings = {
                values[digest]: it for digest, it in history.origins_of(connection, scope, values, now).items()
            }
        return History(tags, counters, sightings)

    def remember(self, transaction: Transaction, caller: Caller, pack: Pack, situation: Situation) -> None:
        """Add a call that is about to run."""
        for name, amount in situation.footprint.amounts.items():
            counter = pack.facts.counters[name]
            history.count(transaction, caller.principal.id, counter.stored_as(name), amount, counter.window)
        if not (tags := situation.footprint.tags):
            return
        key, now = (caller.history_scope, tags), transaction.now
        revision, marked = self._marked.get(key, (None, now))
        if revision != transaction.revision or (now - marked).total_seconds() >= self._slack:  # clearing is a revision
            history.mark(transaction.connection, key[0], caller.principal.id, tags, self._expiry(caller, now))
            if len(self._marked) >= MAX_REMEMBERED:
                self._marked.clear()
            transaction.on_commit.append(partial(self._marked.__setitem__, key, (transaction.revision, now)))

    async def learn(self, call: Call, pack: Pack, capability: Capability, result: JsonObject) -> None:
        """Note the destinations that a result makes known. The caller must not see it before they are stored."""
        if not pack.may_need & PROVENANCE:
            return None
        profile, scope = pack.profile_of(capability), call.caller.history_scope
        if seen := sightings_in(result, call.arguments, profile.trusted_output, untrusted="untrusted" in profile.tags):
            origins = {self._digest(scope, value): origin for value, origin in seen.items()}
            while True:
                with suppress(StoreError):
                    return await self._store.write(
                        lambda it: history.sight(it, scope, origins, self._expiry(call.caller, it.now))
                    )
                await asyncio.sleep(RETRY_SECONDS)
        return None

    def _expiry(self, caller: Caller, now: datetime) -> str | None:
        return stamp(now, self._lifetime + self._slack) if caller.transport == "http" else None

    def _digest(self, scope: str, value: str) -> str:
        return self._store.log.keys.keyed_hash(f"{scope}\0{value}")[:32]
