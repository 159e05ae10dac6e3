"""The running parts that a transport is given."""

import asyncio
from dataclasses import dataclass, field

from foresign.config import Config
from foresign.gate.gate import Gate
from foresign.gate.reload import PackReloader
from foresign.gate.visibility import Visibility
from foresign.plans.runner import Runner
from foresign.store.incidents import Incidents
from foresign.store.store import Store
from foresign.support.offload import Offloader
from foresign.support.telemetry import Meter
from foresign.tools.registry import Registry


@dataclass(frozen=True)
class Services:
    config: Config
    store: Store
    incidents: Incidents
    reloader: PackReloader
    registry: Registry
    gate: Gate
    visibility: Visibility
    offloader: Offloader
    runner: Runner
    meter: Meter
    draining: asyncio.Event = field(default_factory=asyncio.Event)
