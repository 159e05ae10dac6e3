"""Search, export, verify and replay, through the installed command, on logs of two sizes; and what indexing costs."""

import asyncio
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.logs import grow
from foresign.evidence.search import index
from foresign.support.telemetry import configure_logging
from tests.console.visitor import person, visiting
from tests.rig import FORESIGN, Project

LIVE_SECONDS = 6
# A child's peak memory starts at its parent's, so a small process stands between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def run(project, *arguments):
    started = time.perf_counter()
    command = sys.executable, "-S", "-c", PEAK, FORESIGN, *arguments
    peak = subprocess.check_output(command, cwd=project.folder, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started, peak


def measure(project, label, records, *arguments):
    seconds, peak = run(project, *arguments)
    print(f"| {label} | {records:,} | {seconds:.1f} | {records / seconds:,.0f} | {int(peak) / 1024:.0f} |", flush=True)


def searches(project):
    """Seconds to the first page: as the Activity page gives it, and from the start of the command to its end."""
    filters = {"path": "team-7/report-7.txt", "principal": "agent-7", "approver": "person-1", "rule": "ask-1"}
    token, seconds = person(project, "rae", "auditors"), {}

    async def in_the_console():
        async with project.replica() as server, visiting(server.url, token) as rae:
            rae.timeout = 60
            while "The log verifies" not in (await rae.get("/console/integrity")).text:  # noqa: ASYNC110
                await asyncio.sleep(1)
            for name, text in filters.items():
                pages = [await rae.get("/console/activity", params={name: text}) for _ in range(5)]
                assert "report-" in pages[0].text
                seconds[f"{name}, console"] = median(it.elapsed.total_seconds() for it in pages)

    asyncio.run(in_the_console())
    for name, text in filters.items():
        seconds[f"{name}, command"] = median(run(project, "audit", "search", f"--{name}", text)[0] for _ in range(5))
    return seconds


async def calls_a_second(project):
    async with project.running() as foresign:

        async def caller():
            calls = 0
            while time.perf_counter() < end:
                await foresign.call("workspace.read_file", {"path": "notes.txt"})
                calls += 1
            return calls

        end = time.perf_counter() + LIVE_SECONDS
        return sum(await asyncio.gather(*(caller() for _ in range(16)))) / LIVE_SECONDS


def cost_of_indexing(project):
    rates = {it: [] for it in (0.01, 3600)}
    for _ in range(4):
        for idle, found in rates.items():
            with patch.object(index, "IDLE_SECONDS", idle):
                found.append(asyncio.run(calls_a_second(project)))
    return 1 - median(rates[0.01]) / median(rates[3600])


def main():
    configure_logging("error")
    print("| Command | Records | Seconds | Records a second | Peak MB |\n|---|---|---|---|---|")
    first_pages = {}
    for records in (sizes := list(map(int, sys.argv[1:] or [100_000, 1_000_000]))):
        with TemporaryDirectory() as folder:
            project = Project(Path(folder))
            project.use_pack()
            grow(project, records)
            for name in "jsonl", "csv", "ocsf", "html":
                measure(project, f"export, {name}", records, "audit", "export", "--format", name, "-o", f"log.{name}")
            key = project.cli("audit", "key").out
            measure(project, "verify", records, "audit", "verify", "log.jsonl", "--key", key)
            measure(
                project, "replay (decisions)", records // 2, "policy", "replay", "--candidate", "policies", "--json"
            )
            measure(project, "reindex", records, "audit", "reindex")
            first_pages[records] = searches(project)
            cost = cost_of_indexing(project) if records == sizes[-1] else None
    print(f"\n| First page, in seconds | {' | '.join(f'{it:,}' for it in sizes)} |\n|{'---|' * (len(sizes) + 1)}")
    for name in first_pages[sizes[0]]:
        print(f"| {name} | {' | '.join(f'{first_pages[it][name]:.2f}' for it in sizes)} |")
    print(f"\nIndexing costs 16 busy callers {cost:.1%} of their calls.")


if __name__ == "__main__":
    main()
