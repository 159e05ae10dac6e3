"""Inflict faults on replicas under load, then hold the log against the upstream's own journal."""

import argparse
import asyncio
import json
import random
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from foresign.store.log import open_log
from foresign.store.records import DISPATCHED, HAS_OUTCOME, count
from tests.chaos.cluster import Cluster
from tests.chaos.load import Load
from tests.postgres import running_postgres
from tests.rig import Project, free_port, until

CHILD_FAULTS = "OPA killed", "OPA hung", "upstream killed", "upstream hung"


async def storm(project, postgres, faults, seed):
    """Return the figures, and the count of each kind of breach."""
    chance, stop, recoveries = random.Random(seed), asyncio.Event(), {}
    with closing(Cluster(project, postgres)) as cluster, open_log(project.config) as log:
        load = Load(cluster, log, random.Random(seed))

        async def until_all_serve():
            for replica in cluster.replicas:
                await until(lambda it=replica: load.direct(it), 120)

        def none_is_open():
            with log.database.reading() as connection:
                return not count(connection, DISPATCHED, ~HAS_OUTCOME)

        async with load.http:
            await until_all_serve()
            agents = [asyncio.create_task(load.run(stop)) for _ in range(6)]
            for fault in chance.sample(faults, len(faults)):
                await asyncio.sleep(chance.uniform(0.05, 0.4))
                started = time.monotonic()
                await cluster.inflict(fault, chance.choice(cluster.replicas))
                await until_all_serve()
                recoveries[fault] = max(recoveries.get(fault, 0), round(time.monotonic() - started, 1))
            stop.set()
            await asyncio.gather(*agents)
        await until(none_is_open, 60)
    return verdict(project, cluster, load, recoveries)


def verdict(project, cluster, load, recoveries):
    journal = [json.loads(line) for line in cluster.journal.read_text().splitlines()]
    ran, decisions, outcomes = (
        Counter(nonce for nonce, _, _ in journal),
        project.records("decision"),
        project.records("outcome"),
    )
    nonces = {it["index"]: it["details"].get("arguments", {}).get("nonce") for it in decisions}
    sent = {nonces[it["index"]]: it for it in decisions if it["dispatched"]}
    used = Counter(it["approval"] for it in decisions if it["dispatched"] and "approval" in it)
    voted = {it["approval"] for it in project.records("vote")}
    breaches = {
        "ran without an earlier record": sum(seen is False or nonce not in sent for nonce, _, seen in journal),
        "ran twice": sum(times > 1 for times in ran.values()),
        "ran without a vote": sum(
            sent.get(nonce, {}).get("approval") not in voted for nonce, tool, _ in journal if tool == "guarded"
        ),
        "approvals used twice": sum(times > 1 for times in used.values()),
        "acknowledged records lost": len(load.answered - sent.keys())
        + sum(nonces.get(at) != it for at, it in load.records.items()),
        "logs that fail to verify": project.verify().code,
    }
    figures = {
        "calls that ran": len(journal),
        "approvals used": len(used),
        "unknown outcomes": sum(it["status"] == "unknown" for it in outcomes),
        "slowest recovery, in seconds": recoveries,
    }
    return figures, breaches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="on each database")
    parser.add_argument("--others", type=int, default=3, help="how many of each other fault, on each database")
    parser.add_argument("--seed", type=int, default=1)
    options, failed = parser.parse_args(), False
    with running_postgres(free_port()) as postgres:
        for database, own_fault in ("SQLite", "full disk"), ("PostgreSQL", "PostgreSQL crash"):
            with TemporaryDirectory() as folder:
                project = Project(Path(folder), "rego")
                project = project.on(postgres) if database == "PostgreSQL" else project
                faults = ["kill -9"] * options.kills + [own_fault, *CHILD_FAULTS] * options.others
                figures, breaches = asyncio.run(storm(project, postgres, faults, options.seed))
            print(database, json.dumps({"faults": Counter(faults), **figures, **breaches}, indent=2), flush=True)
            failed |= any(breaches.values())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
