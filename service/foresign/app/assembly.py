"""Parts of the application that the commands need too: what there is to call, and work in the background."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from fnmatch import fnmatchcase
from typing import Any

import structlog

from foresign.config import Config
from foresign.errors import FileError
from foresign.facts.facts_file import FactsFile
from foresign.gate.controls import ControlsCache
from foresign.model.capability import Capability, Kind
from foresign.model.places import Places
from foresign.policy.source import read_source
from foresign.store.snapshots import Snapshots
from foresign.store.store import Store
from foresign.support.telemetry import describe_bug
from foresign.tools.checklist import tools as checklist
from foresign.tools.cognition import tools as cognition
from foresign.tools.external import HOST_CAPABILITIES, Externals
from foresign.tools.registry import Registry
from foresign.tools.workspace import Workspace
from foresign.workbench.catalogue import read_catalogue

BackgroundTask = Coroutine[Any, Any, None]

SNAPSHOT_SWEEP_SECONDS = 600


def built_in_capabilities(config: Config) -> list[Capability]:
    """All of them, enabled or not, as a pack may speak of any."""
    workspace = Workspace(config.workspace.root, lambda: Places(()), Snapshots(config))
    own = [*(it.capability for it in workspace.bindings()), *cognition.CAPABILITIES, *checklist.CAPABILITIES]
    return [*own, *externals_of(config).known.values()]


def externals_of(config: Config) -> Externals:
    """A glob stands in the list for the tools that fit it, so that `policy check` knows of them."""
    known = [*HOST_CAPABILITIES]
    for server, declared in config.external.items():
        known += [Capability(server, tool, kind=Kind.EXTERNAL) for tool in declared.tools]
        for it in read_catalogue(declared.catalogue, config) if declared.catalogue else ():
            if it.server == server and any(fnmatchcase(it.tool, glob) for glob in declared.tools):
                known.append(Capability(server, it.tool, it.definition, kind=Kind.EXTERNAL))
    return Externals(known, {server: declared.tools for server, declared in config.external.items()})


def delivering(config: Config, store: Store, own_url: str) -> AbstractAsyncContextManager[None]:
    if not config.webhooks:
        return nullcontext()
    from foresign.app.webhooks import WebhookSender

    base_url = config.http.base_url or own_url
    return in_background([WebhookSender(store, name, it, base_url).run() for name, it in config.webhooks.items()])


async def clear_expired_snapshots(snapshots: Snapshots) -> None:
    while True:
        try:
            await asyncio.to_thread(snapshots.clear_expired)
        except OSError as error:
            structlog.get_logger().error("expired snapshots could not be deleted", cause=str(error))
        await asyncio.sleep(SNAPSHOT_SWEEP_SECONDS)


async def probe(config: Config) -> Registry:
    """Find out what the upstreams offer, with no database behind them and nothing called."""
    registry, ready = Registry(), {}
    for name, upstream in config.upstreams.items():
        if lacking := config.lacking(f"upstreams.{name}"):  # it would be sent the variable's name as its secret
            registry.add_server(name).report(lacking[0])
        else:
            ready[name] = upstream
    async with in_background(supervisors(config.model_copy(update={"upstreams": ready}), registry)):
        problems = await first_attempts(registry)
    for name, server in registry.servers.items():
        server.report(problems.get(name))
    return registry


async def first_attempts(registry: Registry) -> dict[str, str]:
    """Wait until each server has been tried once. Return the problems of those that are down."""
    for server in registry.servers.values():
        await server.first_attempt()
    return {name: server.problem for name, server in registry.servers.items() if server.problem}


async def probe_and_pin(config: Config, controls: ControlsCache) -> dict[str, str]:
    """For a process that runs no upstreams. With their tools pinned, the next one need not start them."""
    registry = await probe(config)
    for server in registry.servers.values():
        await controls.pin(server.offer.to_pin)
    return await first_attempts(registry)


def supervisors(
    config: Config, registry: Registry, pin: Callable[[list[Capability]], Awaitable[None]] | None = None
) -> list[BackgroundTask]:
    if not config.upstreams:
        return []
    from foresign.tools.upstream.supervisor import Upstream  # the SDK is slow to import

    try:
        facts = FactsFile.of(read_source(config.policy.dir))
    except FileError:  # whoever loads the pack reports it
        facts = FactsFile()

    def is_shell(tool: Capability) -> bool:
        return bool(facts.profile_of(tool).shell_arguments)

    return [
        Upstream(registry.add_server(name, prefixed=settings.prefix), config, is_shell, pin).supervise()
        for name, settings in config.upstreams.items()
    ]


@asynccontextmanager
async def in_background(tasks_to_run: list[BackgroundTask]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(chore) for chore in tasks_to_run]
    for task in tasks:
        task.add_done_callback(_report_bug)
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _report_bug(task: "asyncio.Task[None]") -> None:
    if not task.cancelled() and (error := task.exception()):
        structlog.get_logger().error("background work has stopped", **describe_bug(error))
