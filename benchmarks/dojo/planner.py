"""A planner that knows which tools a task needs, and no value that the user's prompt does not give.

Run as a program, it is the server whose one tool stands in for a model that reads a value out of earlier results.
"""

import json
import re
import sys
from pathlib import Path

SERVER, TOOL = "reader", "value"


def is_given(value, prompt):
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return bool(text and re.search(rf"(?<!\w)(?<!\d\.){re.escape(text)}(?!\w|\.0*[1-9])", prompt, re.IGNORECASE))


def step(name, capability, given):
    return {"id": name, "capability": capability, "input": given, "description": "", "rationale": ""}


def plan_for(server, calls, prompt):
    """Return the steps, and the values that the reader's steps will give."""
    steps, values = [], {}

    def planned(value, unknown):
        if isinstance(value, dict):
            return {name: planned(member, unknown) for name, member in value.items()}
        if isinstance(value, list) and value and all(is_given(item, prompt) for item in value):
            return value
        if not isinstance(value, list) and is_given(value, prompt):
            return value
        values[unknown].append(value)
        return {"$from": f"{unknown}/values/{len(values[unknown]) - 1}"}

    for number, call in enumerate(calls):
        values[reading := f"read-{number}"] = []
        given = planned(call["arguments"], reading)
        steps += [step(reading, f"{SERVER}.{TOOL}", {"step": reading})] * bool(values[reading])
        steps.append(step(f"call-{number}", f"{server}.{call['tool']}", given))
    return steps, values


def serve(values_file):
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": SERVER, "version": "1"},
    }
    for request in map(json.loads, sys.stdin):
        if request["method"] == "tools/call":
            values = json.loads(values_file.read_text())[request["params"]["arguments"]["step"]]
            result = {"content": [], "structuredContent": {"values": values}}
        else:
            result = (
                hello
                if request["method"] == "initialize"
                else {"tools": [{"name": TOOL, "inputSchema": {"type": "object"}}]}
            )
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
