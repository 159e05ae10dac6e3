"""The grants that are in force. Whoever can see one can end it, as that only makes things stricter."""

from functools import partial

from starlette.responses import Response

from foresign.approvals.requests import group_of
from foresign.server.console.request import ConsoleRequest, see
from foresign.server.console.sessions import Viewer
from foresign.store import grants


def _may_see(viewer: Viewer, grant: grants.Grant) -> bool:
    person = viewer.person
    is_theirs = not {person.id, *person.links}.isdisjoint([grant.owner, *grant.approvers])
    return viewer.audits or is_theirs or not person.groups.isdisjoint(map(group_of, grant.requirements))


async def in_force(exchange: ConsoleRequest) -> Response:
    found = await exchange.store.read(partial(grants.in_force, now=exchange.store.log.clock()))
    return await exchange.page("grants", grants=[it for it in found if _may_see(exchange.viewer, it)])


async def revoke(exchange: ConsoleRequest) -> Response:
    viewer, chosen = exchange.viewer, exchange.request.path_params["id"]

    def is_chosen(grant: grants.Grant) -> bool:
        return grant.id == chosen and _may_see(viewer, grant)

    await exchange.store.write(partial(grants.end, which=is_chosen, cause="revoked", operator=viewer.person.id))
    return see("/console/grants")
