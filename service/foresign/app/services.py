"""The running parts that a transport is given."""

import asyncio
from dataclasses import dataclass, field

from foresign.aside import Aside
from foresign.capabilities.registry import Registry
from foresign.config import Config
from foresign.gate.gate import Gate
from foresign.gate.keeper import PackKeeper
from foresign.gate.visibility import Visibility
from foresign.plans.runner import Runner
from foresign.store.incidents import Incidents
from foresign.store.store import Store
from foresign.telemetry import Meter


@dataclass(frozen=True)
class Services:
    config: Config
    store: Store
    incidents: Incidents
    keeper: PackKeeper
    registry: Registry
    gate: Gate
    visibility: Visibility
    aside: Aside
    runner: Runner
    meter: Meter
    draining: asyncio.Event = field(default_factory=asyncio.Event)
