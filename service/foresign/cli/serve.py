"""foresign serve"""

from foresign.cli.common import DEFAULT_CONFIG, ConfigOption, run


def serve(config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    """Serve MCP on standard input and output."""
    from foresign.config import load_config
    from foresign.telemetry import configure_logging

    config = load_config(config_file)
    configure_logging(config.log_level)

    from foresign.app import running
    from foresign.server.stdio import serve_stdio

    async def main() -> None:
        async with running(config) as services:
            await serve_stdio(services)

    run(main())
