"""foresign serve"""

from typing import Annotated

import typer

from foresign.cli.common import DEFAULT_CONFIG, ConfigOption, run, stop_on_signal


def serve(
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve at /mcp on this address.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Serve MCP, on standard input and output unless --http is given."""
    from foresign.config import load_config
    from foresign.telemetry import configure_logging

    config = load_config(config_file)
    configure_logging(config.log_level)

    from foresign.app import running

    async def over_stdio() -> None:
        from foresign.server.stdio import serve_stdio

        async with running(config) as services:
            await serve_stdio(services, stop_on_signal())

    async def over_http(address: str) -> None:
        from foresign.server.http.listener import listen_on, serve_http

        async with running(config) as services:
            await serve_http(services, listen_on(address), stop_on_signal())

    run(over_http(http) if http else over_stdio())
