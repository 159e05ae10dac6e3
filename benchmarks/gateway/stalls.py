"""What one principal's large input costs another, at a tenth of its size and at all of it."""

import asyncio
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.gateway.clients import ENVELOPE, MODERN
from benchmarks.gateway.subjects import ECHO, foresign, started
from foresign.support.telemetry import configure_logging
from tests.rig import FORESIGN, Project

BULKY = str(Path(__file__).with_name("bulky.py"))
LONGEST_EXTRA_WAIT = 0.25
RAN = '"content"'
SECRETS = '[secret_arguments]\n"bulky.unlock" = ["secret"]\n'
TEXTS = '[shell_arguments]\n"bulky.shell" = ["text"]\n'


@dataclass
class Sender:
    """It blocks, and its messages are encoded beforehand, so that it does not hold up the bystander itself."""

    project: Project
    port: int

    def request(self, method, params, *, expect, reads_after=0):
        meta = {**ENVELOPE, **({"progressToken": 1} if reads_after else {})}
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}
        body = json.dumps(message, separators=(",", ":")).encode()
        headers = {
            "authorization": f"Bearer {self.project.senders_token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": MODERN,
            "mcp-method": method,
            **({"mcp-name": params["name"]} if "name" in params else {}),
        }

        def send():
            with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
                connection.request("POST", "/mcp", body, headers)
                time.sleep(reads_after)
                reply = connection.getresponse().read()
            assert expect.encode() in reply, reply[-500:]
            assert expect != RAN or b'"isError":true' not in reply, reply[-500:]

        return send

    def call(self, name, arguments, expect=RAN, **options):
        return self.request("tools/call", {"name": name, "arguments": arguments}, expect=expect, **options)

    def plan(self, *inputs):
        steps = [{"capability": "bulky.take", "input": it} for it in inputs]
        return self.call("chaoscore_execute", {"steps": steps, "response_format": "json"}, '"success":true')


def deep_paths(sender, count):
    return sender.call("bulky__take", {"paths": [f"/{number}" + "/a" * 1999 for number in range(count)]})


def references(sender, count):
    return sender.plan({"rows": count}, {"each": [{"$from": f"step-1/rows/{row}"} for row in range(count)]})


def large_outputs(sender, size):
    return sender.plan(*[{"size": size}] * 20)


def long_secret(sender, size):
    return sender.call("bulky__unlock", {"secret": "".join(f"{it:07} " for it in range(size // 8)), "size": 1000})


def many_secrets(sender, count):
    return sender.call("bulky__unlock", {"secret": [f"secret-{it}" for it in range(count)], "size": count * 10_000})


def outbound_table(sender, cells):
    table = [{f"column{column}": f"{row}" for column in range(10)} for row in range(cells // 10)]
    return sender.call("bulky__send_email", {"to": "desk@example.com", "table": table})


def first_listing(sender, _count):
    return sender.request("tools/list", {}, expect='"tool499"')


def erasure(sender, count):
    fill = sender.call("bulky__take", {"text": "x" * 1_000_000})
    for _ in range(count):
        fill()
    command = [FORESIGN, "audit", "erase", "--principal", "sender", "-c", sender.project.config_file]
    return lambda: subprocess.run(command, check=True, capture_output=True)


def unread_progress(sender, megabytes):
    return sender.call("bulky__take", {"progress_megabytes": megabytes}, reads_after=megabytes / 50)


def tiny_values(sender, size):
    return sender.call("bulky__take", {"values": [[]] * (size // 3)}, "limit" if size > 2**22 else RAN)


def masked_result(sender, size):
    return sender.call("bulky__send_email", {"size": size})


def long_script(sender, size):
    return sender.call(
        "bulky__shell", {"text": "".join(f"cat {'a/' * 50}{it} | wc -l\n" for it in range(size // 256)).ljust(size)}
    )


def long_query(sender, size):
    return sender.call("bulky__sql", {"text": "SELECT 1" + ",a+1" * (size // 4 - 2)})


@dataclass
class Load:
    name: str
    prepare: Callable
    size: int
    pack: str = "observe"
    facts: str = ""
    settings: dict = field(default_factory=dict)


LOADS = [
    Load("1,000 paths, each 2,000 folders deep", deep_paths, 1000),
    Load("A plan with a `$from` for each of 5,000 rows", references, 5000),
    Load("A plan of twenty steps of 5 MB", large_outputs, 5_000_000),
    Load("A secret argument of 2 MB", long_secret, 2_000_000, facts=SECRETS),
    Load(
        "100 secrets and a 1 MB result", many_secrets, 100, "observe", SECRETS, {"audit": {"max_result_bytes": 2**21}}
    ),
    Load("The flow pack, and an outbound table of 200,000 cells", outbound_table, 200_000, "flow"),
    Load("A first `tools/list` of 5,000 tools", first_listing, 5000),
    Load("`audit erase` over 600 records of 1 MB", erasure, 600),
    Load("200 MB of progress to a client that does not read", unread_progress, 200),
    Load("Shell text of 2,000 commands", long_script, 256_000, facts=TEXTS),
    Load("SQL of 256 KB", long_query, 256_000, "coding"),
    Load("Masking a result of 10 MB", masked_result, 10_000_000, "flow"),
    Load("Accepting 4 MB of tiny values", tiny_values, 4_000_000),
    Load("Refusing 15 MB of tiny values", tiny_values, 15_000_000, settings={"limits": {"body_bytes": 2**24}}),
]


def project_for(load, size, folder):
    project = Project(folder)
    project.use_pack(load.pack)
    facts = project.policies / "facts.toml"
    tagged = re.sub(r"(?m)^read = \[", 'read = ["up.*",', facts.read_text())
    tagged = tagged.replace('"example.query" = { argument = "sql"', '"bulky.sql" = { argument = "text"')
    facts.write_text(f"{tagged}\n{load.facts}")
    servers = {"up": [ECHO, str(size if load.prepare is first_listing else 1)], "bulky": [BULKY]}
    upstreams = {name: {"command": sys.executable, "args": ["-S", *it]} for name, it in servers.items()}
    upstreams["up"]["prefix"] = False
    project.configure(upstreams=upstreams, limits={"requests_per_minute": 10**8})
    project.configure(**load.settings)
    project.secret, project.senders_token = project.token("bystander"), project.token("sender")
    return project


async def longest_wait(server, during):
    task, longest = asyncio.ensure_future(during), 0
    while not task.done():
        sent = time.perf_counter()
        await server.call()
        longest = max(longest, time.perf_counter() - sent)
        await asyncio.sleep(0.005)
    await task
    return longest


def megabytes(pid, kind):
    return int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def measure(load, size, folder):
    """Return the bystander's extra wait, the sender's time, and how far the server's memory rose."""
    project = project_for(load, size, folder)
    async with started(foresign(project), MODERN, project.secret) as server:
        send = await asyncio.to_thread(load.prepare, Sender(project, server.port), size)
        server.client.hang_up()
        await longest_wait(server, asyncio.sleep(1))
        usual = await longest_wait(server, asyncio.sleep(0.5))
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # starts the peak afresh
        before, began = megabytes(server.pid, "VmRSS"), time.perf_counter()
        longest = await longest_wait(server, asyncio.to_thread(send))
        seconds = time.perf_counter() - began
        longest = max(longest, await longest_wait(server, asyncio.sleep(1)))  # its outcome is recorded afterwards
        return max(longest - usual, 0), seconds, megabytes(server.pid, "VmHWM") - before


async def run(loads):
    print("| Input | Extra wait, s | Its own time, s | Memory, MB | |\n|---|--:|--:|--:|---|")
    for load in loads:
        results = []
        for size in load.size // 10, load.size:
            with TemporaryDirectory(dir=".tools") as folder:
                results.append(await measure(load, size, Path(folder).absolute()))
        waits, times, memory = zip(*results, strict=True)
        # Below a tenth of a second or 10 MB, a ratio says more about noise than about growth.
        is_linear = times[1] <= 10 * max(times[0], 0.1) * 1.5 and memory[1] <= 10 * max(memory[0], 10) * 1.5
        verdict = "met" if max(waits) <= LONGEST_EXTRA_WAIT and is_linear else "MISSED"
        cells = "{:.2f}; {:.2f} | {:.2f}; {:.2f} | {:.0f}; {:.0f}".format(*waits, *times, *memory)
        print(f"| {load.name} | {cells} | {verdict} |", flush=True)


if __name__ == "__main__":
    configure_logging("error")
    uvloop.run(run([it for it in LOADS if not sys.argv[1:] or it.prepare.__name__ in sys.argv]))
