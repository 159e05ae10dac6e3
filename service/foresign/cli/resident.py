"""foresign hooks resident, which a hook starts."""

import uvloop

from foresign.cli.options import DEFAULT_CONFIG, ConfigOption
from foresign.cli.signals import stop_on_signal
from foresign.hooks.resident import reside
from foresign.support.telemetry import configure_logging


def resident(config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    async def until_stopped() -> None:
        await reside(config_file.absolute(), stop_on_signal(0))

    configure_logging("warning", spooled=True)  # so that a full disk fails no answer
    uvloop.run(until_stopped())
