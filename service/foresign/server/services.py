"""The running parts that the server is given."""

import asyncio
from dataclasses import dataclass, field

from foresign.capabilities.registry import Registry
from foresign.config import Config
from foresign.gate.catalogue import Catalogue
from foresign.gate.gate import Gate
from foresign.plans.runner import Runner
from foresign.policy.keeper import PackKeeper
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
    catalogue: Catalogue
    runner: Runner
    meter: Meter
    draining: asyncio.Event = field(default_factory=asyncio.Event)
