"""A stdio MCP server without the SDK, so that it starts at once and can break the protocol on purpose.

Usage: scripted.py SCRIPT. The script is JSON: `tools`,
and optionally `page`, `results`, `errors`, `instructions` and `silent`.
Each call is appended to SCRIPT's `.journal` before it is answered. A tool's name picks its behaviour.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path
from queue import Queue

script_file = Path(sys.argv[1])
output = threading.Lock()
answers = {}


def script():
    return json.loads(script_file.read_text())


def send(**message):
    with output:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(**entry):
    with script_file.with_suffix(".journal").open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def call(request_id, params):
    name, arguments = params["name"], params.get("arguments", {})
    note(name=name, arguments=arguments, meta=params.get("_meta", {}), pid=os.getpid())
    time.sleep(arguments.get("seconds", 0) if name in ("sleep", "ask") else 0)
    result = script().get("results", {}).get(name) or {**text(arguments), "structuredContent": arguments}
    if error := script().get("errors", {}).get(name):
        return send(id=request_id, error=error)
    match name:
        case "toil":
            for step in range(arguments["steps"]):
                time.sleep(0.1)
                token = params["_meta"]["progressToken"]
                send(method="notifications/progress", params={"progressToken": token, "progress": step})
        case "die":
            os._exit(1)
        case "refuse":
            return send(id=request_id, error={"code": -32000, "message": "quota exceeded", "data": {"retry": 5}})
        case "large":
            result = text("x" * arguments["size"])
        case "environment":
            result = text(dict(os.environ))
        case "progress":
            for step in (1, 2, 3):
                token = params["_meta"]["progressToken"]
                send(method="notifications/progress", params={"progressToken": token, "progress": step, "total": 3})
        case "chatter":
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "message": arguments["text"]}
            send(method="notifications/progress", params=progress)
            send(method="notifications/message", params={"level": "info", "data": arguments["text"]})
            time.sleep(0.1)
        case "announce":
            send(method="notifications/tools/list_changed")
        case "ask":
            question = {"message": arguments["question"], "requestedSchema": {"type": "object", "properties": {}}}
            if "url" in arguments:
                question = {"mode": "url", "message": "Go", "url": arguments["url"], "elicitationId": "1"}
            answers[f"q{request_id}"] = Queue()
            send(id=f"q{request_id}", method="elicitation/create", params=question)
            result = text(answers[f"q{request_id}"].get())
    return send(id=request_id, result=result)


def tools_page(cursor):
    tools, start = script()["tools"], int(cursor or 0)
    end = start + script().get("page", len(tools))
    return {"tools": tools[start:end], **({"nextCursor": str(end)} if end < len(tools) else {})}


for line in sys.stdin:
    message = json.loads(line)
    request_id, params = message.get("id"), message.get("params", {})
    match message.get("method"):
        case _ if script().get("silent"):
            pass
        case None:
            answers[request_id].put(message.get("result") or message["error"])
        case "initialize":
            hello = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "s", "version": "1"}}
            hello["instructions"] = script().get("instructions")
            send(id=request_id, result={"protocolVersion": "2025-06-18", **hello})
        case "tools/list":
            send(id=request_id, result=tools_page(params.get("cursor")))
        case "tools/call":
            threading.Thread(target=call, args=(request_id, params), daemon=True).start()
        case "notifications/cancelled":
            note(cancelled=params["requestId"])
        case _ if request_id is not None:
            send(id=request_id, error={"code": -32601, "message": "Method not found"})
