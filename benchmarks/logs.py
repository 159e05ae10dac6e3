"""Large logs, made by copying what a real call recorded."""

import asyncio
import json

from foresign.model.clock import new_id
from foresign.store.log import open_log


def grow(project, records):
    """Append decisions and outcomes until there are about this many records."""

    async def one_call():
        (project.workspace / "notes.txt").write_text("Ship on Friday.")
        async with project.running() as foresign:
            await foresign.call("workspace.read_file", {"path": "notes.txt"})

    asyncio.run(one_call())
    pair = [project.records(kind)[-1] for kind in ("decision", "outcome")]
    copies = [
        (
            it["type"],
            {name: value for name, value in it.items() if name not in ("index", "type", "time", "details")},
            {name: json.dumps(value) for name, value in it["details"].items()},
        )
        for it in pair
    ]

    def append_many(transaction):
        for _ in range(5000):
            call = new_id("call")
            for kind, fields, details in copies:
                transaction.append(kind, {**fields, "call": call}, details)

    with open_log(project.config) as log:
        for _ in range(records // 10_000):
            log.write(append_many)
