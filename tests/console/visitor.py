"""The console without a browser."""

import re
from contextlib import asynccontextmanager

import httpx2


class Visitor(httpx2.AsyncClient):
    async def submit(self, page, action, /, **fields):
        csrf = re.search(r'name="csrf" value="(\w+)"', (await self.get(page)).text)[1]
        return await self.post(action, data={"csrf": csrf, **fields})

    async def sign_in(self, token, **fields):
        return await self.submit("/console/sign-in", "/console/sign-in", token=token, **fields)

    async def vote(self, approval_id, vote="approve", **fields):
        return await self.submit("/console/", f"/console/requests/{approval_id}", vote=vote, **fields)


def person(project, name, *groups):
    return project.token(name, "--person", *(word for group in groups for word in ("--group", group)))


@asynccontextmanager
async def visiting(url, token=None):
    async with Visitor(base_url=url, follow_redirects=True) as visitor:
        if token:
            assert (await visitor.sign_in(token)).status_code == 200
        yield visitor
