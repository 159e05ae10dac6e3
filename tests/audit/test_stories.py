"""For random histories, every view agrees with a simple model of what happened."""

import csv
import json
import random
import re
from dataclasses import dataclass, field, replace

import pytest

from foresign.evidence.stories import reader
from foresign.evidence.stories.story import IN_WORDS
from foresign.model.principal import Principal
from foresign.model.times import stamp
from foresign.store.processes import close_as_unknown
from tests.console.visitor import person, visiting
from tests.gate.test_approvals import answer
from tests.rig import AGENT, ManualClock, tool

RULES = """
@id("no") forbid (principal, action, resource) when { context.input has kind && context.input.kind == "deny" };
@id("ask") @require_approval @quorum("2") forbid (principal, action, resource)
when { context.input has kind && context.input.kind == "hold" };
"""
ENDINGS = {"pay": "ok", "bounce": "error"}


@dataclass
class Modelled:
    principal: str
    tool: str
    arguments: dict
    record: int
    began: str
    ended: str
    status: str
    approval: str | None = None
    attempts: int = 1
    voters: list = field(default_factory=list)


async def live_through(foresign, clock, chance):
    calls, store = [], foresign.services.store

    async def attempt(name, tool, arguments, **options):
        caller = replace(AGENT, principal=Principal(name))
        response = await foresign.call(f"bank.{tool}", arguments, caller, **options)
        await store.write(lambda _: None)
        return response.ruling

    async def begin():
        names = chance.choice(["pay-1", "pay-2", "ops"]), chance.choice(list(ENDINGS))
        arguments = {"kind": (kind := chance.choice(["allow", "deny", "hold", "hold"])), "n": len(calls)}
        ruling = await attempt(*names, arguments, dry_run=(is_dry := chance.random() < 0.15))
        status = "dry_run" if is_dry else {"deny": "denied", "hold": "held"}.get(kind, ENDINGS[names[1]])
        calls.append(Modelled(*names, arguments, ruling.record, now, now, status, ruling.approval_id))

    async def crash():
        """What a process leaves when it dies with a call under way, and what another may then add."""
        body = {"call": f"call_{len(calls)}", "principal": "ops", "capability": "bank.pay"}
        decided = {"decision": "allow", "rules": ["all"], "policy": "sha256:" + "0" * 64, "dispatched": True}
        arguments = {"kind": "allow", "n": len(calls)}
        record = await store.write(
            lambda it: it.append("decision", body | decided, {"arguments": json.dumps(arguments)})
        )
        calls.append(Modelled("ops", "pay", arguments, record, now, now, "sent"))

    async def go_on(call):
        call.ended = now
        if call.status in ("sent", "unknown"):
            body = {"call": f"call_{call.arguments['n']}", "principal": "ops", "capability": "bank.pay"}
            if call.status == "sent":
                await store.write(lambda it: close_as_unknown(it, [body]))
            else:
                await store.write(lambda it: it.append("outcome", {**body, "status": "ok"}))
            call.status = "unknown" if call.status == "sent" else "ok"
        elif call.status == "held" and chance.random() < 0.65:
            call.voters.append(voter := chance.choice([it for it in ("ann", "bob", "cy") if it not in call.voters]))
            await answer(foresign, call.approval, voter, "approvers", approves=(approves := chance.random() < 0.85))
            call.status = "rejected" if not approves else "approved" if len(call.voters) == 2 else "held"
        else:
            await attempt(call.principal, call.tool, call.arguments)
            call.attempts += 1
            call.status = ENDINGS[call.tool] if call.status == "approved" else call.status

    for _ in range(90):
        clock.advance(seconds=1)
        now, luck = stamp(clock()), chance.random()
        still_open = [it for it in calls if it.status in ("held", "approved", "rejected", "sent", "unknown")]
        await (go_on(chance.choice(still_open)) if still_open and luck < 0.7 else crash() if luck > 0.96 else begin())
    return calls


def some_filters(chance, calls):
    call, other = chance.sample(calls, 2)
    filters = {
        "principal": ("pay*", lambda it: it.principal.startswith("pay")),
        "capability": (f"bank__{call.tool}", lambda it: it.tool == call.tool),
        "status": (call.status, lambda it: it.status in (call.status, call.status == "unknown" and "sent")),
        "approver": ("ann", lambda it: "ann" in it.voters),
        "rule": ("ask", lambda it: it.arguments["kind"] == "hold"),
        "text": ("deny", lambda it: it.arguments["kind"] == "deny"),
        "since": (other.ended, lambda it: it.ended >= other.ended),
        "until": (other.began, lambda it: it.began < other.began),
    }
    del filters[chance.choice(["since", "until"])]
    chosen = dict(chance.sample(sorted(filters.items()), chance.randint(0, 2)))
    wanted = [it for it in calls if all(test(it) for _, test in chosen.values())]
    return {name: text for name, (text, _) in chosen.items()}, wanted


@pytest.mark.each_database
@pytest.mark.parametrize("seed", [1, 2])
async def test_every_view_tells_the_same_true_story(project, monkeypatch, database, seed):
    chance, clock = random.Random(f"{database} {seed}"), ManualClock()
    monkeypatch.setattr(reader, "PAGE", 7)  # so that stories cross pages
    project.allow_all(cedar=RULES)
    project.upstream("bank", *map(tool, ENDINGS), script={"results": {"bounce": {"content": [], "isError": True}}})
    token = person(project, "rae", "auditors")
    async with project.over_http(clock) as foresign, visiting(foresign.url, token) as rae:
        calls = await live_through(foresign, clock, chance)
        tail = project.cli("audit", "tail", "-n", "1000", "--json").json
        assert {(it["first_record"], it["call_status"]) for it in tail if "call" in it} == {
            (it.record, it.status) for it in calls
        }
        for _ in range(5):
            filters, wanted = some_filters(chance, calls)
            options = [f"--{name}={text}" for name, text in filters.items()]
            expected = {(it.record, it.status, it.attempts, tuple(it.voters)) for it in wanted}
            out = {it: project.cli("audit", "export", "--format", it, "-o", "-", *options).out for it in FORMATS}
            assert as_searched(project.cli("audit", "search", "--json", *options).json) == expected
            assert as_spreadsheet(out["csv"], sum(it.attempts for it in wanted)) == expected
            assert as_events(out["ocsf"]) == expected
            rows = sorted((it.record, IN_WORDS[it.status]) for it in wanted)
            page = (await rae.get("/console/activity", params=filters)).text.partition('id="others"')[0]
            for text, link in (out["html"], "Record "), (page, "/console/records/"):
                shown = re.findall(rf'{link}(\d+).*?class="badge \w+">([^<]*)', text, re.DOTALL)
                assert sorted((int(record), words) for record, words in shown) == rows
                assert sum(map(int, re.findall(r'<li class="all-\w+"><b>(\d+)', text))) == len(rows)


FORMATS = "csv", "ocsf", "html"


def as_searched(stories):
    return {
        (it["record"], it["status"], it["attempts"], tuple(vote["voter"] for vote in it["votes"])) for it in stories
    }


def as_spreadsheet(text, decisions):
    rows = [it for it in csv.DictReader(text.splitlines()) if it["call"]]
    assert sum(it["type"] == "decision" for it in rows) == decisions
    return {
        (
            int(it["first_record"]),
            it["call_status"],
            int(it["attempts"]),
            tuple(re.findall(r"(\w+) (?:app|rej)", it["votes"])),
        )
        for it in rows
    }


def as_events(text):
    calls = [it["data"] for line in text.splitlines() for it in json.loads(line).get("enrichments", ())]
    return as_searched({"record": it["first_record"], "votes": [], **it} for it in calls)
