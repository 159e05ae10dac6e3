"""Builds everything from the configuration, and takes it down in the reverse order."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from foresign.app.assembly import (
    Chore,
    built_in_capabilities,
    clear_expired_snapshots,
    delivering,
    externals_of,
    first_attempts,
    in_background,
    probe_and_pin,
    supervisors,
)
from foresign.app.services import Services
from foresign.aside import Aside
from foresign.capabilities.checklist.tools import Checklists
from foresign.capabilities.cognition.tools import Cognition
from foresign.capabilities.registry import Registry
from foresign.capabilities.workspace import Workspace
from foresign.config import Config
from foresign.evidence.index import keep_up
from foresign.gate.controls import ControlsKeeper
from foresign.gate.gate import Gate
from foresign.gate.janitor import Janitor
from foresign.gate.keeper import PackKeeper
from foresign.gate.visibility import Visibility
from foresign.model.capability import HOST, Capability
from foresign.model.clock import Clock, system_clock
from foresign.model.text import JsonObject
from foresign.plans.plans import Plans
from foresign.plans.runner import Runner
from foresign.policy.pack import Pack
from foresign.policy.source import read_source
from foresign.snapshots import Snapshots
from foresign.store.incidents import Incidents
from foresign.store.log import open_log
from foresign.store.store import Store
from foresign.telemetry import Meter
from foresign.workbench.reviewer import Reviewer
from foresign.workbench.shadow.keeper import Shadow


@asynccontextmanager
async def running(
    config: Config,
    clock: Clock = system_clock,
    own_url: str | None = None,
    meter: Meter | None = None,
    *,
    runs_upstreams: bool = True,
) -> AsyncIterator[Services]:
    meter = meter or Meter()
    async with AsyncExitStack() as stack:
        keeper = PackKeeper(await Pack.load(read_source(config.policy.dir), config.policy), config)
        stack.push_async_callback(keeper.close)
        store = Store(stack.enter_context(open_log(config, clock, serving=True)))
        stack.push_async_callback(store.close)
        incidents = Incidents(store)
        stack.callback(incidents.flush)
        await stack.enter_async_context(delivering(config, store, own_url or f"http://{config.console.address}"))

        await stack.enter_async_context(in_background(_evidence_chores(config, store)))
        registry, controls, aside = Registry(externals_of(config)), ControlsKeeper(store, config), Aside()
        stack.callback(aside.close)
        ask_upstreams = (
            partial(first_attempts, registry) if runs_upstreams else partial(probe_and_pin, config, controls)
        )
        reviewer = Reviewer(config, store, registry, built_in_capabilities(config), ask_upstreams)
        shadow = Shadow(config, folder, store, reviewer.vet_shadow) if (folder := config.policy.shadow_dir) else None
        gate = Gate(
            config, registry, keeper, controls, store, incidents, aside, meter, shadow.offer if shadow else None
        )
        janitor = Janitor(store, gate.traffic.process, gate.traffic.unfinished)
        await janitor.start()
        stack.push_async_callback(janitor.close)
        stack.push_async_callback(gate.close)
        visibility = Visibility(registry, keeper, controls, clock)
        snapshots = Snapshots(config, clock)
        if config.workspace.enabled:
            workspace = Workspace(config.workspace.root, lambda: gate.own_files.places_under(keeper.pack), snapshots)
            workspace.create()
            registry.add_built_in("workspace", workspace.bindings())
        if config.planning.enabled:
            cognition = Cognition(config.planning, config.limits, visibility.visible_to)
            stack.push_async_callback(cognition.close)
            registry.add_built_in("cognition", cognition.bindings())
        if config.checklist.enabled:

            def masked_for_storage(given: JsonObject) -> JsonObject:
                masked: JsonObject = controls.masking_for_storage(keeper.pack).mask(given).value
                return masked

            registry.add_built_in("checklist", Checklists(store, masked_for_storage).bindings(), prefixed=False)

        if described := [it for it in registry.externals.known.values() if it.server != HOST and it.definition]:
            await controls.pin(described)  # so that the log has their schemas, and their secrets are known

        async def admit(offered: list[Capability]) -> None:
            await reviewer.vet_late_upstream(keeper.pack.source, offered)
            await controls.pin(offered)

        await stack.enter_async_context(in_background(supervisors(config, registry, admit) if runs_upstreams else []))
        await reviewer.vet(keeper.pack.source, keeper.pack)
        await keeper.announce(store)
        if shadow:
            await stack.enter_async_context(shadow.running())

        def on_reload() -> None:
            for kind in ("tools", "prompts", "resources") if config.upstreams else ("tools",):
                registry.announce(kind)

        chores = [
            controls.watch(lambda: registry.announce("tools")),
            janitor.run(),
            clear_expired_snapshots(snapshots),
            keeper.watch(store, reviewer.vet, on_reload),
        ]
        await stack.enter_async_context(in_background(chores))
        runner = Runner(gate, Plans(store, keeper, controls, registry, aside, config), aside)
        stack.push_async_callback(runner.close)
        yield Services(config, store, incidents, keeper, registry, gate, visibility, aside, runner, meter)


def _evidence_chores(config: Config, store: Store) -> list[Chore]:
    chores: list[Chore] = [keep_up(store.log.database)]
    publishes = config.audit.checkpoint_dir or config.webhooks_for("checkpoint")
    if not publishes and not config.audit.retention:
        return chores
    from foresign.evidence.schedule import Publisher, enforce_retention

    return [
        *chores,
        *([Publisher(store, config).run()] if publishes else []),
        *([enforce_retention(store.log, config.audit.retention)] if config.audit.retention else []),
    ]
