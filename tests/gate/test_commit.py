"""`judge` and `commit` on a real log, with no gate, server or upstream around them."""

from functools import partial

import pytest

from foresign.config import load_config
from foresign.facts.machine import Local
from foresign.gate.commit import GateState, Held, NothingToRun, Permit, Refused, Stale, commit
from foresign.gate.controls import ControlsCache
from foresign.gate.history.live import HistoryRead, LiveHistory
from foresign.gate.judge import Judge
from foresign.gate.records import Purpose, draft_of
from foresign.gate.reload import PackReloader
from foresign.model.call import Call, Confirmation, Enforcer
from foresign.model.capability import Capability
from foresign.model.decision import Cause
from foresign.policy.pack import Pack
from foresign.policy.source import read_source
from foresign.store import pauses, permits
from foresign.store.log import open_log
from foresign.store.records import scan
from foresign.store.store import Store
from foresign.support.offload import Offloader
from foresign.tools.binding import Binding
from foresign.tools.registry import Registry
from foresign.workbench.catalogue import externals_of
from tests.rig import AGENT, tool

pytestmark = pytest.mark.anyio

RULES = """
@id("never") forbid (principal, action == Action::"shop.burn", resource);
@id("ask") @require_approval("caller") forbid (principal, action == Action::"shop.sell", resource);
@id("once") forbid (principal, action == Action::"shop.pay", resource) when { context.history.counters.payments > 1 };
"""
FACTS = '[counters.payments]\ncapabilities = ["shop.pay"]\nwindow = "1h"\n'


class Core:
    def __init__(self, config, store, pack):
        registry, offloader = Registry(externals_of(config)), Offloader()
        names = ("look", "burn", "sell", "pay")
        registry.add_built_in("shop", [Binding(Capability("shop", name, tool(name)), None) for name in names])
        history, packs = LiveHistory(store, config.history, offloader), PackReloader(pack, config)
        self.state = GateState(config, "proc_1", registry, packs, ControlsCache(store, config), history, offloader)
        self.store, self.judge = store, Judge(config, offloader)

    async def judged(self, capability, purpose=None, arguments=None, **options):
        """The commit of a call that has been judged, to be made when the test chooses."""
        state, log, call = self.state, self.store.log, Call(AGENT, capability, arguments or {}, **options)
        binding, pack = state.registry.binding_for(call), state.packs.pack
        with HistoryRead(state.history) as history:
            judgement = await self.judge.judge(call, binding.capability, pack, Local(), history.of, log.clock())
        target = state.target_of(call, binding, pack, state.controls.last_seen)
        frozen = state.config.limits.freeze(call.arguments)
        draft = draft_of(judgement, purpose or Purpose.of(call), target, frozen, {}, log.keys)
        return partial(log.write, partial(commit, draft=draft, history=history, state=state))

    async def committed(self, capability, purpose=None, **options):
        return (await self.judged(capability, purpose, **options))()

    @property
    def dispatched(self):
        with self.store.log.database.reading() as connection:
            return [entry.body["dispatched"] for entry in scan(connection) if entry.body["type"] == "decision"]


@pytest.fixture
async def core(project):
    project.allow_all(cedar=RULES, facts=FACTS)
    config = load_config(project.config_file)
    pack = await Pack.load(read_source(project.policies), config.policy)
    with open_log(config) as log:
        yield Core(config, store := Store(log), pack)
        await store.close()
    await pack.close()


@pytest.mark.parametrize(
    ("capability", "options", "expected"),
    [
        ("shop.look", {}, Permit),
        ("shop.burn", {}, Refused),
        ("shop.sell", {"confirmation": Confirmation.NOT_GIVEN}, Held),
        ("shop.sell", {"confirmation": Confirmation.FLAG}, Permit),
        ("shop.look", {"confirmation": Confirmation.DECLINED}, Refused),
        ("shop.look", {"dry_run": True}, NothingToRun),
        ("shop.look", {"purpose": Purpose.STORED_RESULT}, NothingToRun),
        ("shop.look", {"purpose": Purpose.REPORT_UNPERMITTED}, NothingToRun),
        ("shop.sell", {"purpose": Purpose.REPORT_UNPERMITTED, "confirmation": Confirmation.FLAG}, Held),
    ],
)
async def test_only_a_call_that_is_recorded_as_dispatched_gets_a_permit(core, capability, options, expected):
    verdict = await core.committed(capability, **options)
    assert (type(verdict), core.dispatched) == (expected, [expected is Permit])


async def test_two_calls_that_were_judged_together_cannot_spend_one_budget_twice(core):
    first, second = await core.judged("shop.pay"), await core.judged("shop.pay")
    assert (type(first()), second(), core.dispatched) == (Permit, Stale(), [True])
    assert (await core.committed("shop.pay")).ruling.decision.rules == ("once",)


async def test_a_dry_run_spends_no_budget(core):
    await core.committed("shop.pay", dry_run=True)
    assert isinstance(await core.committed("shop.pay"), Permit)


async def test_the_judgement_of_a_pack_that_has_been_replaced_is_not_recorded(core):
    late, pack = await core.judged("shop.look"), core.state.packs.pack
    core.state.packs.pack = Pack(pack.parsed, pack.engines, {}, pack.facts)
    assert (late(), core.dispatched) == (Stale(), [])


async def test_a_pause_stops_a_call_that_was_allowed_just_before(core):
    late = await core.judged("shop.look")
    core.store.log.write(partial(pauses.pause, target=pauses.EVERYTHING, reason=None, operator="ann"))
    verdict = late()
    assert (type(verdict), verdict.ruling.decision.cause, core.dispatched) == (Refused, Cause.PAUSED, [False])


async def test_an_enforcers_permit_is_stored_for_that_enforcer_to_take_once(core):
    permit = await core.committed("host.shell", arguments={"command": "ls"}, enforcer=Enforcer("hook"))
    takers = [partial(permits.take, call=permit.call.id, enforcer=name) for name in ("other", "hook", "hook")]
    assert (permit.is_stored, [bool(taken) for taken in core.store.log.write_all(takers)]) == (
        True,
        [False, True, False],
    )
