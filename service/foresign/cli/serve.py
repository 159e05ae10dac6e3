"""foresign serve"""

import shlex
from typing import Annotated

import typer

from foresign.cli.common import DEFAULT_CONFIG, ConfigOption, run, stop_on_signal
from foresign.support.heap import tidy_heap


def serve(
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve at /mcp on this address.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Serve MCP, on standard input and output unless --http is given."""
    from foresign.config import load_config
    from foresign.support.telemetry import configure_logging

    config = load_config(config_file)
    configure_logging(config.log_level, spooled=True)

    from foresign.app import running

    async def over_stdio() -> None:
        from foresign.server.stdio import serve_stdio

        async with running(config) as services:
            tidy_heap()
            await serve_stdio(services, stop_on_signal(config.drain))

    async def over_http(address: str) -> None:
        from foresign.server.http.health import PrometheusMeter
        from foresign.server.http.site import serve_http
        from foresign.server.listener import listen_on, url_of

        listener = listen_on(address)
        async with running(config, own_url=url_of(listener), meter=PrometheusMeter()) as services:
            tidy_heap()
            await serve_http(services, listener, stop_on_signal(config.drain))

    run(over_http(http) if http else over_stdio())


def console(
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="By default, console.address.")] = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Serve the web console alone, beside agents that use stdio."""
    from foresign.config import load_config
    from foresign.server.http.site import serve_console
    from foresign.server.listener import listen_on, url_of
    from foresign.support.telemetry import configure_logging

    config = load_config(config_file, needs={"oidc", "webhooks"})
    configure_logging(config.log_level, spooled=True)
    listener = listen_on(http or config.console.address)
    print(f"The console is at {url_of(listener)}/console/")
    groups = dict.fromkeys(["approvers", *config.console.auditors[:1], *config.console.administrators[:1]])
    options = [word for group in groups for word in ("--group", group)] + ["--config", str(config.file)]
    print(f"Sign in with a token from: foresign token create NAME --person {shlex.join(options)}", flush=True)

    async def until_stopped() -> None:
        await serve_console(config, listener, stop_on_signal(config.drain))

    run(until_stopped())
