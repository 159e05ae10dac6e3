"""Raw MCP clients, so that what is measured is the server."""

import asyncio
import json
from itertools import count

HANDSHAKE, MODERN = "2025-11-25", "2026-07-28"
HELLO = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}


class StdioClient:
    def __init__(self, process):
        self._process, self._ids, self._awaited = process, count(), {}
        self._reading = asyncio.create_task(self._read())

    async def open(self):
        await self.request("initialize", HELLO)
        self._send({"method": "notifications/initialized"})

    async def request(self, method, params):
        self._awaited[number := next(self._ids)] = reply = asyncio.get_running_loop().create_future()
        self._send({"id": number, "method": method, "params": params})
        return await reply

    def _send(self, message):
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _read(self):
        async for line in self._process.stdout:
            if "id" in (message := json.loads(line)):
                self._awaited.pop(message["id"]).set_result(message)
        for reply in self._awaited.values():
            reply.set_exception(ConnectionError("the server has exited"))


class HttpClient:
    """One kept connection for each caller."""

    def __init__(self, port, token, version):
        self._port, self._version, self._ids, self._idle = port, version, count(), []
        self._headers = {
            "host": f"127.0.0.1:{port}",
            "authorization": f"Bearer {token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": version,
        }

    async def open(self):
        if self._version == HANDSHAKE:
            headers, _ = await self._post({"id": "hello", "method": "initialize", "params": HELLO}, {})
            self._headers["mcp-session-id"] = headers["mcp-session-id"]
            await self._post({"method": "notifications/initialized"}, {})

    async def request(self, method, params):
        routing = {}
        if self._version == MODERN:
            params, routing = {**params, "_meta": ENVELOPE}, {"mcp-method": method, "mcp-name": params["name"]}
        _, body = await self._post({"id": next(self._ids), "method": method, "params": params}, routing)
        return json.loads(body if body.startswith(b"{") else body.rpartition(b"data: ")[2])

    def hang_up(self):
        while self._idle:
            self._idle.pop()[1].close()

    async def _post(self, message, routing):
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        head = "".join(
            f"{name}: {it}\r\n" for name, it in {**self._headers, **routing, "content-length": len(body)}.items()
        )
        writer.write(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + body)
        lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")[1:-2]
        headers = dict(line.split(": ", 1) for line in lines)
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        while "transfer-encoding" in headers and (
            chunk := (await reader.readexactly(int(await reader.readline(), 16) + 2))[:-2]
        ):
            body += chunk
        self._idle.append((reader, writer))
        return headers, body
