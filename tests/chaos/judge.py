"""An upstream that keeps its own journal. At each call it looks in the database for the decision that sent it.

Usage: judge.py JOURNAL DATABASE
"""

import json
import os
import sqlite3
import sys

journal, address = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.argv[2]
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("free", "guarded")]
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "judge", "version": "1"},
}
connection = None


def is_recorded(nonce):
    """None while the database cannot be asked."""
    global connection
    driver = __import__("psycopg") if address.startswith("postgresql") else sqlite3
    query = f"""SELECT 1 FROM record WHERE details LIKE '%{nonce}%' AND body LIKE '%"dispatched":true%'
        ORDER BY position DESC LIMIT 1"""
    try:
        connection = connection or driver.connect(address)
        found = connection.execute(query).fetchall()
        connection.rollback()
    except driver.Error:
        connection = None
        return None
    return bool(found)


for request in map(json.loads, sys.stdin):
    result = HELLO if request["method"] == "initialize" else {"tools": TOOLS}
    if request["method"] == "tools/call":
        nonce = request["params"]["arguments"]["nonce"]
        os.write(journal, json.dumps([nonce, request["params"]["name"], is_recorded(nonce)]).encode() + b"\n")
        result = {"content": []}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
