"""Plans, agents, the policy in force, and the emergency stop."""

from functools import partial

from sqlalchemy import Connection, select
from starlette.responses import Response

from foresign.errors import ForesignError
from foresign.evidence import overview
from foresign.evidence.statistics import hits_by_rule
from foresign.model.capability import BUILT_IN_SERVERS
from foresign.model.text import JsonObject
from foresign.server.console.request import ConsoleRequest, see
from foresign.server.console.searching import searched
from foresign.store import pauses, shadows, tokens
from foresign.store.log import RECORD
from foresign.store.records import last_of, newest, standing_refusal
from foresign.store.selection import Selection
from foresign.workbench.changes import KINDS

MAX_PLANS = 100
HIT_DAYS = 30


async def plans(exchange: ConsoleRequest) -> Response:
    found, behind = await searched(exchange.store, partial(overview.recent, limit=MAX_PLANS))
    return await exchange.page("plans", plans=found, behind=behind)


async def plan(exchange: ConsoleRequest) -> Response:
    found, behind = await searched(exchange.store, partial(overview.by_id, plan_id=exchange.request.path_params["id"]))
    return await exchange.page("plan", plan=found, behind=behind, labels=overview.ITEM_DETAILS)


async def policy(exchange: ConsoleRequest) -> Response:
    lately = Selection.parse(exchange.store.log.clock(), since=f"{HIT_DAYS}d")

    def gather(connection: Connection) -> JsonObject:
        pack, refused = last_of(connection, "policy"), standing_refusal(connection)
        shadow = shadows.latest(connection)
        return {
            "shadow": shadow,
            "missed": shadows.missed(connection),
            "differences": shadow and shadows.groups(connection, shadow.digest),
            "pack": pack,
            "refused": refused,
            "hits": pack and hits_by_rule(connection, lately, pack.body["policy"]),
        }

    return await exchange.page("policy", days=HIT_DAYS, kinds=KINDS, **await exchange.store.read(gather))


async def agents(exchange: ConsoleRequest) -> Response:
    def gather(connection: Connection) -> list[JsonObject]:
        holders = {it.name: it for it in tokens.all_tokens(connection) if not it.is_person}  # each one's newest token
        decided = RECORD.c.type == "decision"
        return [
            {"token": token, "last": newest(connection, RECORD.c.principal == name, decided, limit=1, details=False)}
            for name, token in sorted(holders.items())
        ]

    return await exchange.page("agents", agents=await exchange.store.read(gather))


async def stop(exchange: ConsoleRequest) -> Response:
    return await exchange.page("stop", targets=await _targets(exchange))


async def pause_or_resume(exchange: ConsoleRequest) -> Response:
    target, pausing = exchange.form.get("target", ""), exchange.form.get("action") == "pause"
    if pausing and target not in await _targets(exchange):
        raise ForesignError("there is no such principal or upstream" if target else "choose which calls to pause")
    change, operator = pauses.pause if pausing else pauses.resume, exchange.viewer.person.id
    await exchange.store.write(partial(change, target=target, reason=exchange.form.get("reason"), operator=operator))
    return see("/console/stop")


async def _targets(exchange: ConsoleRequest) -> list[str]:
    callers = select(RECORD.c.principal).where(RECORD.c.principal.is_not(None)).distinct().order_by(RECORD.c.principal)
    logged = await exchange.store.read(lambda connection: connection.scalars(callers).all())
    holders = [it.name for it in await exchange.store.read(tokens.all_tokens) if not it.revoked]
    principals = sorted({*logged, *holders, exchange.config.stdio.principal})
    return [
        pauses.EVERYTHING,
        *(
            pauses.target_of(upstream=name)
            for name in [*exchange.config.servers, *sorted(BUILT_IN_SERVERS - {"foresign"})]
        ),
        *(pauses.target_of(principal=name) for name in principals),
    ]
