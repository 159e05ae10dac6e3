"""What twenty layers cost a call to which two of them apply, in processor time."""

from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.gateway.clients import MODERN
from benchmarks.gateway.subjects import RULES, foresign, governed, started
from foresign.support.telemetry import configure_logging

LAYERS, RULES_IN_EACH, GOAL = 20, 5, 1.3
ROUNDS, CALLS = 3, 100
ON_FACTS = 'deny contains "r{0}" if {{ input.capability.name == "up.{1}"; "ours" in input.facts.paths_any }}\n'
# A Rego layer is asked again only when something that it reads has changed, and each call here has a new text.
SUBJECTS = {
    "Cedar": ("cedar", RULES["cedar"]),
    "Rego, reading the tool and its facts": ("rego", ON_FACTS),
    "Rego, reading an argument that always differs": ("rego", RULES["rego"]),
}


def with_layers(project, count, rule_text):
    """Each has its own lists, and a rule on the tool that is called. The caller is in two of their groups."""
    language = project.language
    project.configure(policy={"strict": False})  # checking twenty layers would only slow the start
    for number in range(count):
        (folder := project.policies / f"layers/team{number}").mkdir(parents=True)
        rules = (rule_text.format(rule, "tool1" if rule else "echo") for rule in range(RULES_IN_EACH))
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


async def measure(language, rule_text, folder):
    """The two servers take turns, so that a busy moment falls on both."""
    async with AsyncExitStack() as running:
        servers = []
        for count in 0, LAYERS:
            project = with_layers(governed(folder / str(count), language, with_token=False), count, rule_text)
            servers.append(await running.enter_async_context(started(foresign(project), MODERN, project.secret)))
        rounds = []
        for _ in range(ROUNDS):
            for server in servers:
                server.client.hang_up()
            rounds.append([await milliseconds_per_call(server) for server in servers])
        return map(median, zip(*rounds, strict=True))


async def run():
    print(f"| Rules | No layers, ms | {LAYERS} layers, ms | Ratio | Goal of {GOAL} |\n|---|--:|--:|--:|---|")
    for name, subject in SUBJECTS.items():
        with TemporaryDirectory() as folder:
            plain, layered = await measure(*subject, Path(folder))
        verdict = "met" if layered <= plain * GOAL else "MISSED"
        print(f"| {name} | {plain:.2f} | {layered:.2f} | {layered / plain:.2f} | {verdict} |", flush=True)


if __name__ == "__main__":
    configure_logging("error")
    uvloop.run(run())
