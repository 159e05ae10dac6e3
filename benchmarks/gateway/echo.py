"""An upstream with as little in it as can be. Usage: echo.py [HOW_MANY_TOOLS]"""

import json
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
NAMES = ["echo", *(f"tool{number}" for number in range(1, int(sys.argv[1]) if sys.argv[1:] else 1))]
ANSWERS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": SCHEMA} for name in NAMES]},
    "ping": {},
}

for request in map(json.loads, sys.stdin.buffer):
    if request["method"] == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}}
    elif request["method"] in ANSWERS:
        reply = {"result": ANSWERS[request["method"]]}
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}) + "\n")
        sys.stdout.flush()
