"""What `policy check` would say of names, as warnings from a running server."""

import asyncio

import structlog

from foresign.capabilities.registry import Registry
from foresign.config import PolicyConfig
from foresign.errors import ForesignError
from foresign.model.capability import Capability
from foresign.policy.keeper import PackKeeper
from foresign.workbench.toolset import Toolset

DELAY_SECONDS = 0.5
MAX_WARNINGS = 20

logger = structlog.get_logger()


class Reviewer:
    def __init__(self, registry: Registry, keeper: PackKeeper, config: PolicyConfig) -> None:
        self.wanted = asyncio.Event()
        self._registry = registry
        self._keeper = keeper
        self._config = config

    async def run(self, built_in: list[Capability]) -> None:
        await self._registry.started()
        await asyncio.sleep(DELAY_SECONDS)  # the first calls come first
        while True:
            self.wanted.clear()
            # Without an upstream's tools, every rule about them would look like a slip.
            if not any(server.problem for server in self._registry.servers.values()):
                await self._review(Toolset([*built_in, *(it.capability for it in self._registry.by_name.values())]))
            await self.wanted.wait()

    async def _review(self, tools: Toolset) -> None:
        from foresign.workbench.check.checker import check

        try:
            findings = await check(self._keeper.pack.source, tools, self._config, types=False)
        except ForesignError as error:
            logger.info("the policy was not checked", cause=error.message)
            return
        for finding in findings[:MAX_WARNINGS]:
            logger.warning("`foresign policy check` has a finding", finding=str(finding))
