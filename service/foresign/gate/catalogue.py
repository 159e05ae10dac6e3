"""What a caller is shown. Hiding is a courtesy: a call to a hidden capability is still judged."""

from foresign.capabilities.binding import Binding
from foresign.capabilities.registry import Registry
from foresign.model.clock import Clock
from foresign.model.principal import Principal
from foresign.policy.keeper import PackKeeper


class Catalogue:
    def __init__(self, registry: Registry, keeper: PackKeeper, clock: Clock) -> None:
        self._registry = registry
        self._keeper = keeper
        self._clock = clock

    async def visible_to(self, principal: Principal) -> dict[str, Binding]:
        """By MCP tool name. The tool list, `chaoscore_inspect` and the planner all show this set."""
        await self._registry.started()
        pack, now = self._keeper.pack, self._clock()
        offered = self._registry.by_tool_name
        return {name: it for name, it in offered.items() if await pack.may_run(principal, it.capability, now)}
