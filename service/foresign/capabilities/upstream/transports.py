"""Opening a connection to an upstream."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio
from mcp.client.stdio import get_default_environment
from mcp.shared.dispatcher import Dispatcher

from foresign.config import UpstreamConfig
from foresign.errors import HandlerError
from foresign.model.capability import PathContext
from foresign.processes import Child
from foresign.wire.dispatcher import PipeDispatcher


@dataclass(frozen=True)
class Wire:
    dispatcher: Dispatcher[Any]
    ended: asyncio.Event


@asynccontextmanager
async def connect(config: UpstreamConfig, max_bytes: int) -> AsyncIterator[Wire]:
    # It gets a few harmless variables and its own `env`: never Foresign's secrets or another upstream's.
    environment = {**get_default_environment(), **config.env}
    try:
        child = Child([config.command, *config.args], env=environment, cwd=config.cwd, pipes=True)
    except (OSError, ValueError) as error:
        raise HandlerError(f"its command cannot be started ({error})") from None
    try:
        dispatcher = PipeDispatcher(*child.pipes, max_bytes=max_bytes)
        yield Wire(dispatcher, dispatcher.ended)
    finally:
        with anyio.CancelScope(shield=True):
            await child.stop(patient=True)


def path_context(config: UpstreamConfig) -> PathContext:
    """Without `path_root`, a relative path may start at the server's folder or at any folder that it was given."""
    if config.path_root:
        return PathContext((str(config.path_root),), local=True)
    named = (config.cwd / os.path.expanduser(argument.rpartition("=")[2]) for argument in config.args if argument)
    folders = [os.path.normpath(path) for path in named if os.path.isdir(path)]
    return PathContext(tuple(dict.fromkeys([*folders, str(config.cwd)])), local=True)
