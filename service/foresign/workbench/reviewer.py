"""What `policy check` would say, in a running server: as warnings or, under `policy.strict`, as a refusal."""

import asyncio
from collections.abc import Callable

import structlog

from foresign.capabilities.methods import methods_of
from foresign.capabilities.registry import Registry
from foresign.config import PolicyConfig
from foresign.errors import FileError, ForesignError
from foresign.model.capability import Capability
from foresign.model.text import plural
from foresign.policy.source import PackSource
from foresign.store import pins
from foresign.store.store import Store
from foresign.workbench.catalogue import Catalogue

DELAY_SECONDS = 0.5
MAX_WARNINGS = 20

logger = structlog.get_logger()


class Reviewer:
    def __init__(self, registry: Registry, store: Store, built_in: list[Capability], config: PolicyConfig) -> None:
        self.wanted = asyncio.Event()
        self._registry = registry
        self._store = store
        self._built_in = built_in
        self._config = config

    async def vet(self, source: PackSource) -> None:
        """Raise if the pack has an error. An upstream that is down or still starting is known by its pins."""
        from foresign.workbench.check.checker import check

        pinned = await self._store.read(pins.pinned_tools)
        for name in self._registry.servers.keys() - {it.server for it in pinned}:
            await self._registry.servers[name].first_attempt()
        findings = await check(source, self._catalogue(pinned), self._config)
        if any(it.severity == "error" for it in findings):  # the pins may be behind
            for server in self._registry.servers.values():
                await server.first_attempt()
            findings = await check(source, self._catalogue(pinned), self._config)
        if errors := [it for it in findings if it.severity == "error"]:
            first, down = errors[0], [name for name, it in self._registry.servers.items() if it.problem]
            advice = [
                f"policy.strict refuses a pack in which `foresign policy check` finds {plural(len(errors), 'error')}",
                down and f"these upstreams are down, so some of their tools may be unknown: {', '.join(down)}",
                first.advice,
            ]
            problem = f"rule {first.rule}: {first.message}" if first.rule else first.message
            raise FileError(first.file, problem, line=first.line, advice="; ".join(map(str, filter(None, advice))))

    async def run(self, in_force: Callable[[], PackSource]) -> None:
        await self._registry.started()
        await asyncio.sleep(DELAY_SECONDS)  # the first calls come first
        while True:
            self.wanted.clear()
            # Without an upstream's tools, every rule about them would look like a slip.
            if not any(server.problem for server in self._registry.servers.values()):
                await self._warn(in_force())
            await self.wanted.wait()

    def _catalogue(self, pinned: list[Capability]) -> Catalogue:
        down = {name for name, server in self._registry.servers.items() if server.problem}
        methods = [it for name in down for it in methods_of(name)]
        live = [binding.capability for binding in self._registry.by_name.values()]
        return Catalogue([*self._built_in, *methods, *(it for it in pinned if it.server in down), *live])

    async def _warn(self, source: PackSource) -> None:
        from foresign.workbench.check.checker import check

        try:
            findings = await check(source, self._catalogue([]), self._config, types=False)
        except ForesignError as error:
            logger.info("the policy was not checked", cause=error.message)
            return
        for finding in findings[:MAX_WARNINGS]:
            logger.warning("`foresign policy check` has a finding", finding=str(finding), of=len(findings))
