"""What twenty layers cost a call to which two of them apply, in processor time: `python -m benchmarks.gateway.layers`."""

from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.gateway.clients import MODERN
from benchmarks.gateway.subjects import RULES, foresign, governed, started
from foresign.support.telemetry import configure_logging

LAYERS, RULES_IN_EACH, GOAL = 20, 5, 1.3
ROUNDS, CALLS = 5, 200


def with_layers(project, count):
    """Each has its own lists, and a rule on the tool that is called. The caller is in two of their groups."""
    language = project.language
    for number in range(count):
        (folder := project.policies / f"layers/team{number}").mkdir(parents=True)
        rules = (RULES[language].format(rule, "tool1" if rule else "echo") for rule in range(RULES_IN_EACH))
        (folder / f"rules.{language}").write_text("package foresign\n" * (language == "rego") + "".join(rules))
        (folder / "facts.toml").write_text(f'[paths]\nours = ["**/team{number}/**"]\n[data]\nhosts = ["a.example"]\n')
        with (project.policies / "facts.toml").open("a") as facts:
            facts.write(f'\n[layers.team{number}]\ngroups = ["team{number}"]\n')
    project.secret = project.token("member", "--group", "team0", "--group", "team1")
    return project


async def milliseconds_per_call(server):
    before = server.cpu_seconds
    for _ in range(CALLS):
        await server.call()
    return (server.cpu_seconds - before) / CALLS * 1000


async def measure(language, folder):
    """The two servers take turns, so that a busy moment falls on both."""
    async with AsyncExitStack() as running:
        servers = []
        for count in 0, LAYERS:
            project = with_layers(governed(folder / str(count), language, with_token=False), count)
            servers.append(await running.enter_async_context(started(foresign(project), MODERN, project.secret)))
        rounds = []
        for _ in range(ROUNDS):
            for server in servers:
                server.client.hang_up()
            rounds.append([await milliseconds_per_call(server) for server in servers])
        return map(median, zip(*rounds, strict=True))


async def run():
    print(f"| Language | No layers, ms | {LAYERS} layers, ms | Ratio | Goal of {GOAL} |\n|---|--:|--:|--:|---|")
    for language in RULES:
        with TemporaryDirectory() as folder:
            plain, layered = await measure(language, Path(folder))
        verdict = "met" if layered <= plain * GOAL else "MISSED"
        print(f"| {language.title()} | {plain:.2f} | {layered:.2f} | {layered / plain:.2f} | {verdict} |", flush=True)


if __name__ == "__main__":
    configure_logging("error")
    uvloop.run(run())
