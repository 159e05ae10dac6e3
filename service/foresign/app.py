"""Builds everything from the configuration, and takes it down in the reverse order."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from foresign.capabilities.checklist.tools import Checklists
from foresign.capabilities.cognition.tools import Cognition
from foresign.capabilities.registry import Registry
from foresign.capabilities.upstream.supervisor import Upstream
from foresign.capabilities.workspace import Workspace
from foresign.config import Config
from foresign.gate.catalogue import Catalogue
from foresign.gate.gate import Gate
from foresign.model.clock import Clock, system_clock
from foresign.plans.plans import Plans
from foresign.plans.runner import Runner
from foresign.policy.keeper import PackKeeper
from foresign.policy.pack import Pack
from foresign.policy.source import read_source
from foresign.server.services import Services
from foresign.store.log import open_log
from foresign.store.store import Store


@asynccontextmanager
async def running(config: Config, clock: Clock = system_clock) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        keeper = PackKeeper(await Pack.load(read_source(config.policy.dir), config.policy))
        stack.push_async_callback(keeper.close)
        store = Store(stack.enter_context(open_log(config, clock)))
        stack.push_async_callback(store.close)
        await keeper.announce(store)

        registry = Registry()
        gate = Gate(config, registry, keeper, store)
        catalogue = Catalogue(registry, keeper, clock)
        if config.workspace.enabled:
            workspace = Workspace(config.workspace.root, gate.own_files.places)
            registry.add_server("workspace").publish(workspace.bindings())
        if config.planning.enabled:
            cognition = Cognition(config.planning, config.limits, catalogue.visible_to)
            stack.push_async_callback(cognition.close)
            registry.add_server("cognition").publish(cognition.bindings())
        if config.checklist.enabled:
            registry.add_server("checklist", prefixed=False).publish(Checklists(store).bindings())
        upstreams = [
            Upstream(registry.add_server(name, prefixed=settings.prefix), settings, config.limits)
            for name, settings in config.upstreams.items()
        ]
        await stack.enter_async_context(_in_background([upstream.supervise() for upstream in upstreams]))
        runner = Runner(gate, Plans(store, config))
        stack.push_async_callback(runner.close)
        yield Services(config, store, keeper, registry, gate, catalogue, runner)


@asynccontextmanager
async def _in_background(work: list[Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
