"""Agents that keep calling, whatever happens. Every call has a nonce, and they note what they were told."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count

import httpx2

from foresign.approvals.voting import vote
from foresign.errors import ForesignError
from foresign.model.principal import Principal
from tests.server.test_http import ENVELOPE

PERSON = Principal("person", frozenset({"approvers"}), is_person=True)


class Load:
    def __init__(self, cluster, log, chance):
        self.answered, self.records = set(), {}
        """The nonces whose calls were said to have run, and the records that replies named."""
        self.http = httpx2.AsyncClient(timeout=60, verify=False)
        self._cluster, self._log, self._chance, self._numbers = cluster, log, chance, count()

    def nonce(self):
        return f"nonce{next(self._numbers)}x"

    async def call(self, name, arguments, replica=None):
        """The result, or None if there was no answer."""
        headers = {"accept": "application/json, text/event-stream", "authorization": f"Bearer {self._cluster.token}"}
        headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": name}
        request = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": name, "arguments": arguments, "_meta": ENVELOPE},
        }
        port = (replica or self._chance.choice(self._cluster.replicas)).port
        with suppress(httpx2.HTTPError, ValueError, KeyError):
            result = (await self.http.post(f"http://127.0.0.1:{port}/mcp", json=request, headers=headers)).json()[
                "result"
            ]
            if "nonce" in arguments and not result.get("isError"):
                self.answered.add(arguments["nonce"])
            if (record := result.get("_meta", {}).get("foresign/decision", {}).get("record")) is not None:
                self.records[record] = arguments["nonce"]
            return result
        await asyncio.sleep(0.02)
        return None

    async def direct(self, replica=None):
        result = await self.call("judge__free", {"nonce": self.nonce()}, replica)
        return result and not result.get("isError")

    async def approved(self):
        """One approval, and then a race to use it."""
        arguments = {"nonce": self.nonce()}
        held = await self.call("judge__guarded", arguments) or {}
        if approval := held.get("_meta", {}).get("foresign/decision", {}).get("approvalId"):
            with suppress(ForesignError):
                await asyncio.to_thread(
                    self._log.write, partial(vote, approval_id=approval, voter=PERSON, approves=True)
                )
            await asyncio.gather(*(self.call("judge__guarded", arguments) for _ in range(3)))

    async def planned(self):
        """One plan, retried from several sides."""
        steps = [{"capability": "judge.free", "input": {"nonce": self.nonce()}} for _ in range(2)]
        drafted = await self.call("chaoscore_execute", {"steps": steps, "dry_run": True}) or {}
        if plan := drafted.get("structuredContent", {}).get("planId"):
            for _ in range(2):
                await asyncio.gather(*(self.call("chaoscore_execute", {"plan_id": plan}) for _ in range(2)))

    async def run(self, stop):
        while not stop.is_set():
            await self._chance.choice([self.direct, self.direct, self.approved, self.planned])()
            await asyncio.sleep(0.05)  # replicas need some of the processor to start again
