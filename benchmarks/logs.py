"""Large logs, made by copying what real calls recorded, with other callers and files."""

import asyncio
import itertools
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
    numbers = itertools.count()

    def append_call(transaction, number):
        """One call in 200 is held and approved. Each caller, folder, approver and rule is one among many."""
        file, names = f"team-{number % 97}/report-{number % 20_011}.txt", {"principal": f"agent-{number % 60}"}
        for record in pair:
            fields = {name: it for name, it in record.items() if name not in ("index", "type", "time", "details")}
            details = {name: json.dumps(it).replace("notes.txt", file) for name, it in record["details"].items()}
            if record["type"] == "decision":
                names["call"] = new_id("call")
            if record["type"] == "decision" and number % 200 == 0:
                asked, voter = {**names, "approval": new_id("apr")}, f"person-{number // 200 % 4}"
                fields |= {**asked, "decision": "require_approval", "rules": [f"ask-{number // 200 % 3}"]}
                transaction.append("decision", fields | {"dispatched": False}, details)
                cast = {"capability": fields["capability"], "voter": voter, "vote": "approve", "state": "approved"}
                transaction.append("vote", asked | cast)
                fields["approvers"], names["call"] = [voter], new_id("call")
            transaction.append(record["type"], fields | names, details)

    with open_log(project.config) as log:
        for _ in range(records // 10_000):
            log.write(lambda transaction: [append_call(transaction, next(numbers)) for _ in range(4975)])
