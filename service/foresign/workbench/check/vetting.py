"""`foresign policy check`, as a pack must pass it before it comes into force at a start or a reload.

1. The pack is checked against the tools that are known: the built-in ones, the live ones and the pinned ones.
2. If that finds errors, the pins may be missing or behind. So the upstreams are asked, and it is checked again.
3. Under `policy.strict`, an error refuses the pack. Whatever does not refuse it is logged.
"""

from collections.abc import Awaitable, Callable

import structlog

from foresign.config import Config
from foresign.errors import FileError, ForesignError
from foresign.model.capability import Capability
from foresign.model.pack_source import PackSource
from foresign.policy.pack import Pack
from foresign.policy.parsed import parse_pack
from foresign.store import pins
from foresign.store.store import Store
from foresign.tools.methods import methods_of
from foresign.tools.registry import Registry
from foresign.workbench.catalogue import Catalogue
from foresign.workbench.check.checker import check, check_with_cases
from foresign.workbench.check.findings import Finding, errors_in, refuse_errors

MAX_WARNINGS = 20

logger = structlog.get_logger()


class PackVetter:
    def __init__(
        self,
        config: Config,
        store: Store,
        registry: Registry,
        built_in: list[Capability],
        ask_upstreams: Callable[[], Awaitable[dict[str, str]]],
    ) -> None:
        """`ask_upstreams` returns once each has had its chance to offer its tools, with the faults of the rest."""
        self._config = config
        self._store = store
        self._registry = registry
        self._built_in = built_in
        self._ask_upstreams = ask_upstreams

    async def vet(self, source: PackSource, loaded: Pack | None = None) -> None:
        """Raise if the pack must not come into force."""
        await self._review(lambda tools: check_with_cases(source, tools, self._config, loaded))
        parse_pack(source).check_stored_masks(self._config.audit)  # even without `strict`

    async def vet_shadow(self, source: PackSource) -> None:
        """A shadow pack is there to show what it loosens, so its cases are not held against it."""
        await self._review(lambda tools: check(source, tools, self._config))

    async def vet_late_upstream(self, source: PackSource, offered: list[Capability]) -> None:
        """Raise if the pack has an error about an upstream whose tools nobody knew when the pack was checked."""
        if not (self._config.policy.strict and offered) or self._registry.servers[offered[0].server].first_start:
            return
        pinned = await self._store.read(pins.pinned_tools)
        if offered[0].server not in {tool.server for tool in pinned}:
            refuse_errors(await check_with_cases(source, self._catalogue([*pinned, *offered]), self._config))

    async def _review(self, findings_for: Callable[[Catalogue], Awaitable[list[Finding]]]) -> None:
        pinned = await self._store.read(pins.pinned_tools)
        if self._config.policy.strict:
            for name in self._registry.servers.keys() - {tool.server for tool in pinned}:
                await self._registry.servers[name].first_attempt()
        try:
            findings, down = await findings_for(self._catalogue(pinned)), {}  # 1
        except ForesignError as error:  # as with `opa_url`, and no OPA here to check with
            if self._config.policy.strict:
                raise
            logger.warning("the policy was not checked", cause=error.message)
            return
        if errors_in(findings) and self._config.upstreams:  # 2
            down = await self._ask_upstreams()
            findings = await findings_for(self._catalogue(await self._store.read(pins.pinned_tools)))
        try:
            refuse_errors(findings if self._config.policy.strict else [])  # 3
        except FileError as error:
            causes = (f"the upstream {name} is down, so its tools may be unknown: {why}" for name, why in down.items())
            error.advice = "; ".join([str(error.advice), *causes])
            raise
        for finding in findings[:MAX_WARNINGS]:
            logger.warning("`foresign policy check` has a finding", finding=str(finding), of=len(findings))

    def _catalogue(self, pinned: list[Capability]) -> Catalogue:
        return known_tools(self._config, self._registry, self._built_in, pinned)


def known_tools(config: Config, registry: Registry, built_in: list[Capability], pinned: list[Capability]) -> Catalogue:
    """An upstream that is down, still starting or not run by this process is known by its pins."""
    away = config.upstreams.keys() - {name for name, server in registry.servers.items() if not server.problem}
    methods = [method for name in away for method in methods_of(name)]
    live = [binding.capability for binding in registry.by_name.values()]
    return Catalogue([*built_in, *methods, *(tool for tool in pinned if tool.server in away), *live])
