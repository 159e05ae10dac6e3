"""Builds everything from the configuration, and takes it down in the reverse order."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any

from foresign.capabilities.checklist.tools import Checklists
from foresign.capabilities.cognition.tools import Cognition
from foresign.capabilities.registry import Registry
from foresign.capabilities.upstream.supervisor import Upstream
from foresign.capabilities.workspace import Workspace
from foresign.config import Config
from foresign.gate.catalogue import Catalogue
from foresign.gate.controls import Controls
from foresign.gate.gate import Gate
from foresign.model.capability import Capability
from foresign.model.clock import Clock, system_clock
from foresign.plans.plans import Plans
from foresign.plans.runner import Runner
from foresign.policy.keeper import PackKeeper
from foresign.policy.pack import Pack
from foresign.policy.source import read_source
from foresign.server.services import Services
from foresign.store.incidents import Incidents
from foresign.store.log import open_log
from foresign.store.store import Store

Chore = Coroutine[Any, Any, None]


@asynccontextmanager
async def running(config: Config, clock: Clock = system_clock, own_url: str | None = None) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        keeper = PackKeeper(await Pack.load(read_source(config.policy.dir), config.policy))
        stack.push_async_callback(keeper.close)
        store = Store(stack.enter_context(open_log(config, clock)))
        stack.push_async_callback(store.close)
        await keeper.announce(store)
        incidents = Incidents(store)
        stack.callback(incidents.flush)
        await stack.enter_async_context(delivering(config, store, own_url or f"http://{config.console.address}"))

        registry, controls = Registry(), Controls(store)
        gate = Gate(config, registry, keeper, store, controls)
        catalogue = Catalogue(registry, keeper, controls, clock)
        if config.workspace.enabled:
            registry.add_built_in("workspace", Workspace(config.workspace.root, gate.own_files.places).bindings())
        if config.planning.enabled:
            cognition = Cognition(config.planning, config.limits, catalogue.visible_to)
            stack.push_async_callback(cognition.close)
            registry.add_built_in("cognition", cognition.bindings())
        if config.checklist.enabled:
            registry.add_built_in("checklist", Checklists(store).bindings(), prefixed=False)

        chores = [*_supervisors(config, registry, controls.pin), controls.watch(lambda: registry.announce("tools"))]
        await stack.enter_async_context(_in_background(chores))
        runner = Runner(gate, Plans(store, config))
        stack.push_async_callback(runner.close)
        yield Services(config, store, incidents, keeper, registry, gate, catalogue, runner)


def delivering(config: Config, store: Store, own_url: str) -> AbstractAsyncContextManager[None]:
    if not config.webhooks:
        return nullcontext()
    from foresign.webhooks import Courier

    base_url = config.http.base_url or own_url
    return _in_background([Courier(store, name, it, base_url).run() for name, it in config.webhooks.items()])


async def probe(config: Config) -> Registry:
    """Find out what the upstreams offer, with no database behind them and nothing called."""
    registry = Registry()
    async with _in_background(_supervisors(config, registry)):
        for server in registry.servers.values():
            await server.first_attempt()
        found = {name: server.problem for name, server in registry.servers.items()}
    for name, problem in found.items():
        registry.servers[name].settle(problem)
    return registry


def _supervisors(
    config: Config, registry: Registry, pin: Callable[[list[Capability]], Awaitable[None]] | None = None
) -> list[Chore]:
    return [
        Upstream(registry.add_server(name, prefixed=settings.prefix), settings, config.limits, pin).supervise()
        for name, settings in config.upstreams.items()
    ]


@asynccontextmanager
async def _in_background(chores: list[Chore]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
