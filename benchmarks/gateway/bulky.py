"""An upstream that takes anything, and answers with as much as it is asked for."""

import json
import sys

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "b", "version": "1"}}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("take", "unlock", "send_email", "shell", "sql")]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(params):
    asked = params.get("arguments", {})
    for step in range(asked.get("progress_megabytes", 0) * 10):
        note = {"progressToken": params["_meta"]["progressToken"], "progress": step, "message": "x" * 100_000}
        send(method="notifications/progress", params=note)
    rows = {"structuredContent": {"rows": list(range(asked["rows"]))}} if "rows" in asked else {}
    return {"content": [{"type": "text", "text": "a word or " * (asked.get("size", 0) // 10)}], **rows}


for request in map(json.loads, sys.stdin.buffer):
    results = {"initialize": HELLO, "tools/list": {"tools": TOOLS}, "ping": {}}
    if request["method"] == "tools/call":
        send(id=request["id"], result=answer(request["params"]))
    elif request["method"] in results:
        send(id=request["id"], result=results[request["method"]])
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
