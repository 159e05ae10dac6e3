"""Foresign against the upstream alone and against fastmcp's plain proxy, in alternating turns of one run."""

import argparse
import asyncio
import os
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.gateway.clients import HANDSHAKE, MODERN, HttpClient
from benchmarks.gateway.subjects import (
    busy_core,
    direct,
    foresign,
    governed,
    plain_proxy,
    started,
    with_budget,
    with_shadow,
    with_slow_syncs,
)
from benchmarks.logs import grow
from foresign.model.text import plural
from foresign.support.telemetry import configure_logging
from tests.postgres import running_postgres
from tests.rig import free_port

TURN_SECONDS = 0.7
HEADINGS = (
    "| Transport | Server | Callers | p50, ms | p99, ms | Calls a second | CPU a call, ms | MB |\n" + "|---" * 8 + "|"
)


@dataclass
class Sample:
    latencies: list = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0
    megabytes: float = 0

    @property
    def rate(self):
        return len(self.latencies) / self.seconds

    @property
    def p50(self):
        return median(self.latencies)

    @property
    def cpu(self):
        return self.cpu_seconds / len(self.latencies)

    def __str__(self):
        p99, cpu = quantiles(self.latencies, n=100)[98], self.cpu
        return f"{self.p50 * 1000:.2f} | {p99 * 1000:.1f} | {self.rate:,.0f} | {cpu * 1000:.2f} | {self.megabytes:.0f}"


async def take_turn(server, callers, sample, seconds=TURN_SECONDS):
    async def keep_calling():
        while (sent := time.perf_counter()) < began + seconds:
            await server.call()
            sample.latencies.append(time.perf_counter() - sent)

    cpu, began = server.cpu_seconds, time.perf_counter()
    await asyncio.gather(*(keep_calling() for _ in range(callers)))
    sample.seconds += time.perf_counter() - began
    sample.cpu_seconds += server.cpu_seconds - cpu
    sample.megabytes = server.megabytes
    if isinstance(server.client, HttpClient):
        server.client.hang_up()  # the server may close an idle connection before the next turn


async def compare(label, subjects, turns, http=None, callers=(1, 16, 64)):
    """`subjects` maps a name to a command, or to a project for Foresign."""
    samples = {(name, count): Sample() for count in callers for name in subjects}
    async with AsyncExitStack() as stack:
        servers = {}
        for name, it in subjects.items():
            starting = started(it, http) if callable(it) else started(foresign(it), http, it.secret)
            servers[name] = await stack.enter_async_context(starting)
            await take_turn(servers[name], 4, Sample(), 3)
        for _ in range(turns):
            for (name, count), sample in samples.items():
                await take_turn(servers[name], count, sample)
    for (name, count), sample in samples.items():
        print(f"| {label} | {name} | {count} | {sample} |", flush=True)
    return samples


async def start_times(commands, turns):
    seconds = {name: [] for name in commands}
    for _ in range(turns):
        for name, command in commands.items():
            async with started(command) as server:
                seconds[name].append(server.start_seconds)
    return {name: median(times) for name, times in seconds.items()}


async def soak(project):
    async def make_calls(count):
        for _ in range(count):
            await server.call()

    async with started(foresign(project)) as server:
        for calls in 10_000, 50_000, 110_000:
            await asyncio.gather(*(make_calls((calls - server.calls) // 16) for _ in range(16)))
            print(f"Memory after {calls:,} calls: {server.megabytes:.0f} MB")


async def on_postgres(project, turns):
    """One log's ceiling, with the database on the same machine."""
    await compare("stdio", {"Foresign, Cedar, PostgreSQL": project}, turns, callers=(1, 16, 64))
    async with started(foresign(project)) as first, started(foresign(project)) as second:
        samples = Sample(), Sample()
        await asyncio.gather(take_turn(first, 64, samples[0], 5), take_turn(second, 64, samples[1], 5))
    print(f"Two replicas on PostgreSQL, 64 callers each: {samples[0].rate + samples[1].rate:,.0f} calls a second")


async def lone_caller(proxy, project, turns):
    """One caller waits for every sync and every thread's waking, so its ratio depends on the machine."""
    slowed = {f"Foresign, syncs {it} ms slower": with_slow_syncs(project, it) for it in (1, 5)}
    samples = await compare("stdio", {"fastmcp": proxy, **slowed}, turns, callers=[1])
    ratios = {name: samples[name, 1].rate / samples["fastmcp", 1].rate for name in slowed}
    with busy_core():
        samples = await compare("stdio, a busy core", {"fastmcp": proxy, "Foresign": project}, turns, callers=[1])
    return ratios | {"Foresign, a busy core": samples["Foresign", 1].rate / samples["fastmcp", 1].rate}


def target(name, ratio, *, at_least=0, at_most=None):
    is_met = ratio <= at_most if at_most else ratio >= at_least
    wanted = f"at most {at_most}" if at_most else f"at least {at_least}"
    print(f"| {name} | {wanted} | {ratio:.2f} | {'met' if is_met else 'MISSED'} |")


async def run(python, folder, turns):
    cedar, rego, proxy = governed(folder / "cedar"), governed(folder / "rego", "rego"), plain_proxy(python)
    large, long = governed(folder / "large", tools=1000, rules=10_000), governed(folder / "long")
    await asyncio.to_thread(grow, long, 1_000_000)
    os.sync()
    three = {"fastmcp": proxy, "Foresign, Cedar": cedar, "Foresign, Rego": rego}
    print(HEADINGS)
    counting = {"Foresign, a counter": with_budget(governed(folder / "counter"))}
    stdio = await compare("stdio", {"Upstream alone": direct, **three, **counting}, turns)
    # Apart from the rest, as it goes on working between its turns.
    shadowed = await compare(
        "stdio", {"Foresign, a shadow pack": with_shadow(governed(folder / "shadow"))}, turns, callers=(1, 16)
    )
    alone = await lone_caller(proxy, cedar, turns * 2)
    http = {version: await compare(f"HTTP, {version}", three, turns, version) for version in (HANDSHAKE, MODERN)}
    scaled = {"20 rules": governed(folder / "small"), "10,000 rules": large, "A million records": long}
    sizes = await compare("stdio", scaled, turns * 3, callers=[1])
    with running_postgres(free_port()) as postgres:
        await on_postgres(governed(folder / "postgres").on(postgres), turns)
    await soak(cedar)
    start = await start_times({"fastmcp": proxy, "Foresign": foresign(cedar)}, turns * 2)
    print("Start to first reply:", ", ".join(f"{name} {seconds:.2f} s" for name, seconds in start.items()))

    def speed(samples, language, callers):
        return samples[f"Foresign, {language}", callers].rate / samples["fastmcp", callers].rate

    print("\n| Ratio | Target | Measured | |\n|---|---|---|---|")
    target("Calls a second: stdio, Cedar, 1 caller", speed(stdio, "Cedar", 1), at_least=1.8)
    for name, ratio in alone.items():
        print(f"| The same: {name.removeprefix('Foresign, ')} | | {ratio:.2f} | |")
    target("Calls a second: stdio, Cedar, 16 callers", speed(stdio, "Cedar", 16), at_least=4)
    target("Calls a second: stdio, Rego, 16 callers", speed(stdio, "Rego", 16), at_least=2)
    counted = speed(stdio, "a counter", 16) / speed(stdio, "Cedar", 16)
    target("Calls a second: a counter, to none, 16 callers", counted, at_least=0.5)
    for count in 1, 16:
        ratio = shadowed["Foresign, a shadow pack", count].rate / stdio["Foresign, Cedar", count].rate
        print(f"| Calls a second: a shadow pack, to none, {plural(count, 'caller')} | | {ratio:.2f} | |")
    for version, samples in http.items():
        target(f"Calls a second: HTTP {version}, Cedar, 16 callers", speed(samples, "Cedar", 16), at_least=1.5)
    target(
        "p50: 10,000 rules over 1,000 tools, to 20 rules",
        sizes["10,000 rules", 1].p50 / sizes["20 rules", 1].p50,
        at_most=1.2,
    )
    target(
        "p50: a million records, to a new log",
        sizes["A million records", 1].p50 / sizes["20 rules", 1].p50,
        at_most=1.1,
    )
    print(f"| Start to first reply | | {start['Foresign'] / start['fastmcp']:.2f} | |")
    memory = stdio["Foresign, Cedar", 16].megabytes / stdio["fastmcp", 16].megabytes
    print(f"| Resident memory: stdio, Cedar | | {memory:.2f} | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of an environment that has fastmcp")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    configure_logging("error")
    with TemporaryDirectory(dir=".tools") as folder:  # on a real disk, which the system's scratch folder may not be
        uvloop.run(run(str(Path(options.python).absolute()), Path(folder).absolute(), options.turns))


if __name__ == "__main__":
    main()
