"""Run the official MCP conformance suite through Foresign, in front of the fixture server, and print the scores."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import yaml

from tests.programs import mcp_package, node
from tests.rig import FORESIGN, ROOT, Project

REVISIONS = "2025-11-25", "2026-07-28"
FIXTURE = str(ROOT / "tests/servers/fixture.py")

# The suite has no option for a header, and Foresign none for going without a token. This hook sees both of the
# suite's clients, fetch and undici, and leaves Host and Origin as they were sent.
ADD_TOKEN = """
import { subscribe } from "node:diagnostics_channel";
subscribe("undici:request:create", ({ request }) => {
  if (String(request.origin) === process.env.SUITE_ORIGIN) {
    request.addHeader("authorization", `Bearer ${process.env.SUITE_TOKEN}`);
  }
});
"""


@contextmanager
def listening(command_for, log):
    """Run `command_for(port)`, and yield its origin once it accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with log.open("a") as output:
        process = subprocess.Popen(command_for(port), stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while not accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{process.args} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def foresign_over_http(project):
    """Yield the origin of the installed command, and a token that it accepts."""
    created = project.cli("token", "create", "agent")
    assert created.code == 0, created.err
    serve = FORESIGN, "serve", "--config", project.config_file, "--http"
    with listening(lambda port: [*serve, f"127.0.0.1:{port}"], project.root / "foresign.log") as origin:
        yield origin, created.out.strip()


def fixture_over(transport, folder):
    return listening(lambda port: [sys.executable, FIXTURE, f"--{transport}", str(port)], folder / "fixture.log")


@contextmanager
def under_test(options, folder):
    with ExitStack() as stack:
        if options.direct:
            yield stack.enter_context(fixture_over("http", folder)), "unused"
            return
        if options.upstream == "stdio":
            upstream = {"command": sys.executable, "args": [FIXTURE]}
        else:
            origin = stack.enter_context(fixture_over(options.upstream, folder))
            path = "sse" if options.upstream == "sse" else "mcp"
            upstream = {"url": f"{origin}/{path}", "transport": options.upstream}
        project, off = Project(folder), {"enabled": False}
        project.configure(workspace=off, planning=off, checklist=off)
        project.configure(upstreams={"fixture": {**upstream, "prefix": False, "protocol": options.protocol}})
        yield stack.enter_context(foresign_over_http(project))


def run_suite(origin, token, output, *selection):
    script = mcp_package("conformance", "conformance") / "dist/index.js"
    command = node(), "--import", f"data:text/javascript,{quote(ADD_TOKEN)}", script, "server"
    with output.with_suffix(".log").open("w") as log:
        subprocess.run(
            [*command, "--url", f"{origin}/mcp", "--output-dir", output, *selection],
            env={**os.environ, "SUITE_ORIGIN": origin, "SUITE_TOKEN": token},
            stdout=log,
            stderr=log,
            timeout=900,
        )


def required_scenarios(revision):
    requirements = mcp_package("conformance", "conformance") / "requirements" / f"{revision}.yaml"
    return yaml.safe_load(requirements.read_text())["server"]


def checks_of(scenario, output):
    for file in output.glob(f"server-{scenario}-[0-9][0-9][0-9][0-9]-*/checks.json"):
        return json.loads(file.read_text())
    return [{"id": scenario, "status": "FAILURE", "errorMessage": "the suite left no result"}]


def passes(revision, options, folder):
    folder.mkdir(parents=True)
    with under_test(options, folder) as (origin, token):
        # Some checks allow half a second for a reply, so the upstream has to be up before they begin.
        run_suite(origin, token, folder / "warm-up", "--scenario", "tools-call-simple-text")
        run_suite(origin, token, folder / "results", "--requirements", revision)
    results = {scenario: checks_of(scenario, folder / "results") for scenario in required_scenarios(revision)}
    missed = [name for name, checks in results.items() if any(check["status"] == "FAILURE" for check in checks)]
    print(f"{revision}: {len(results) - len(missed)} of {len(results)}", flush=True)
    for scenario, checks in results.items():
        for check in checks:
            if check["status"] in ("FAILURE", "WARNING", "SKIPPED"):
                print(f"  {check['status'].lower()}: {scenario}, {check['id']}: {check.get('errorMessage', '')}")
    return not missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--revision", choices=REVISIONS, action="append", help="default: each")
    parser.add_argument("--upstream", choices=["stdio", "http", "sse"], default="stdio", help="the fixture's transport")
    parser.add_argument("--protocol", choices=["auto", "handshake"], default="auto", help="the fixture's era")
    parser.add_argument("--direct", action="store_true", help="score the fixture without Foresign")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave logs and results in this new folder")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        outcomes = [passes(revision, options, folder / revision) for revision in options.revision or REVISIONS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
