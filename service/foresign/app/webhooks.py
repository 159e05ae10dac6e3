"""Delivering the outbox: Standard Webhooks, and messages for Slack and its lookalikes. No call waits for this."""

import asyncio
import html
import json
import time
from contextlib import suppress
from functools import partial

import httpx2
import structlog
from standardwebhooks import Webhook

from foresign.config import WebhookConfig
from foresign.errors import StoreError
from foresign.model.clock import system_clock
from foresign.model.text import JsonObject, to_json, visible
from foresign.store import outbox
from foresign.store.store import Store
from foresign.store.tables import Notice
from foresign.support.network import http_client, retry_after, why_unreachable

POLL_SECONDS = 0.25
TIMEOUT_SECONDS = 10
LAST_TRY_SECONDS = 2
LONGEST_WAIT_SECONDS = 3600

logger = structlog.get_logger()


class WebhookSender:
    def __init__(self, store: Store, name: str, config: WebhookConfig, base_url: str) -> None:
        self._store = store
        self._name = name
        self._config = config
        self._base_url = base_url
        self._quiet_until = 0.0

    async def run(self) -> None:
        async with http_client(timeout=TIMEOUT_SECONDS) as client:
            while True:
                delivering = asyncio.create_task(self._deliver_due(client))
                try:
                    await asyncio.shield(delivering)
                    await asyncio.sleep(POLL_SECONDS)
                except asyncio.CancelledError:
                    # An agent that is held often exits at once, which is just when people need to hear of it.
                    with suppress(TimeoutError):
                        await asyncio.wait_for(asyncio.gather(delivering, self._deliver_due(client)), LAST_TRY_SECONDS)
                    raise

    async def _deliver_due(self, client: httpx2.AsyncClient) -> None:
        with suppress(StoreError):
            if time.monotonic() >= self._quiet_until and await self._store.read(
                partial(outbox.any_due, webhook=self._name, now=self._store.log.clock())
            ):
                notices = await self._store.write(partial(outbox.take, webhook=self._name, lease=3 * TIMEOUT_SECONDS))
                for batch in notices[:1], notices[1:]:  # the first finds out whether the rest are welcome
                    if time.monotonic() >= self._quiet_until:
                        await asyncio.gather(*(self._deliver(client, notice) for notice in batch))

    async def _deliver(self, client: httpx2.AsyncClient, notice: Notice) -> None:
        event = json.loads(notice.event)
        if approval := event["data"].get("approval"):
            event["data"]["url"] = f"{self._base_url}/console/requests/{approval}"
        body = to_json(for_slack(event) if self._config.format == "slack" else event).encode()
        headers = {"content-type": "application/json", **_signed(notice.id, body, self._config.secret)}
        wait = None
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                client.stream("POST", self._config.url, content=body, headers=headers) as reply,
            ):
                problem = None if reply.is_success else f"HTTP {reply.status_code}"
                wait = problem and min(retry_after(reply, self._store.log.clock()) or 0, LONGEST_WAIT_SECONDS)
                if reply.status_code == httpx2.codes.GONE:  # not for good, or a mended receiver would hear of nothing
                    wait = outbox.LONGEST_PAUSE
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            problem = why_unreachable(error)
        if problem:
            logger.warning("a webhook failed, and will be tried again", webhook=self._name, cause=problem)
        self._store.write_soon(partial(outbox.record_attempt, notice=notice, delivered=not problem))
        if wait:
            self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
            self._store.write_soon(partial(outbox.postpone, webhook=self._name, seconds=wait))


def _signed(message_id: str, body: bytes, secret: str | None) -> dict[str, str]:
    if not secret:
        return {}
    now = system_clock()
    signature = Webhook(secret).sign(message_id, now, body)
    return {"webhook-id": message_id, "webhook-timestamp": str(int(now.timestamp())), "webhook-signature": signature}


def for_slack(event: JsonObject) -> JsonObject:
    data = event["data"]
    if "note" in data:
        return {"text": f"```\n{data['note']}```"}
    who, what, needs = (_quoted(data[key]) for key in ("principal", "capability", "needs"))
    return {"text": f"{who} asks to call {what}. Votes: {needs}. <{data['url']}|Review it>", "unfurl_links": False}


def _quoted(text: str) -> str:
    """Slack reads `<`, `>` and `&` as markup, and makes no link or mention inside backticks."""
    return "`" + html.escape(visible(text), quote=False).replace("`", "'") + "`"
