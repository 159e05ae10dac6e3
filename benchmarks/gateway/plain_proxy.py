"""fastmcp's proxy, with no policy and no log, on one upstream session that it keeps.

Usage: plain_proxy.py ECHO [PORT]
"""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main():
    async with Client(StdioTransport(sys.executable, ["-S", sys.argv[1]])) as upstream:
        http = (
            {"transport": "http", "port": int(sys.argv[2]), "uvicorn_config": {"access_log": False}}
            if sys.argv[2:]
            else {}
        )
        await create_proxy(upstream).run_async(show_banner=False, log_level="error", **http)


asyncio.run(main())
