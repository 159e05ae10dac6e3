"""The pack that is in force."""

import os

from foresign.model.text import to_json
from foresign.policy.pack import Pack
from foresign.store.log import Transaction
from foresign.store.records import last_of
from foresign.store.store import Store


class PackKeeper:
    def __init__(self, pack: Pack) -> None:
        self.pack = pack

    async def announce(self, store: Store) -> None:
        """Log the pack's text, before it decides anything."""
        await store.write(lambda transaction: _record_pack(transaction, self.pack))

    async def close(self) -> None:
        await self.pack.close()


def _record_pack(transaction: Transaction, pack: Pack) -> None:
    transaction.flush()
    previous = last_of(transaction.connection, "policy")
    if previous and previous.body["policy"] == pack.digest:
        return
    fields = {"policy": pack.digest, "languages": [engine.language for engine in pack.engines]}
    rules = [{**vars(rule), "file": os.path.relpath(rule.file, pack.source.folder)} for rule in pack.rules]
    transaction.append("policy", fields, {"files": to_json(pack.source.files), "rules": to_json(rules)})
