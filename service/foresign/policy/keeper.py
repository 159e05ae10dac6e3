"""The pack that is in force."""

from foresign.model.text import to_json
from foresign.policy.pack import Pack
from foresign.store.log import RECORD, Transaction
from foresign.store.records import newest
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
    previous = newest(transaction.connection, RECORD.c.call.is_(None), RECORD.c.type == "policy", limit=1)
    if previous and previous[0].body["policy"] == pack.digest:
        return
    fields = {"policy": pack.digest, "languages": [engine.language for engine in pack.engines]}
    transaction.append("policy", fields, {"files": to_json(pack.source.files)})
