"""Telling clients that a list or a resource has changed, in both protocol eras."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from mcp.server import subscriptions

from foresign.server.channel import Peer
from foresign.tools.registry import Registry

LIST_EVENTS: dict[str, subscriptions.ServerEvent] = {
    "tools": subscriptions.ToolsListChanged(),
    "prompts": subscriptions.PromptsListChanged(),
    "resources": subscriptions.ResourcesListChanged(),
}


class Changes:
    def __init__(self, registry: Registry) -> None:
        self._bus = subscriptions.InMemorySubscriptionBus()
        self.listen = subscriptions.ListenHandler(self._bus)
        self.peers: set[Peer] = set()
        """The handshake era's sessions."""
        self._sending: dict[object, asyncio.Task[None]] = {}
        registry.listeners.append(self._announce)

    def _announce(self, kind: str, uri: str | None) -> None:
        self._send(
            object(), partial(self._bus.publish, subscriptions.ResourceUpdated(uri) if uri else LIST_EVENTS[kind])
        )
        for peer in self.peers:
            if uri is None:
                self._send((peer, kind), partial(peer.connection.notify, f"notifications/{kind}/list_changed", None))
            elif uri in peer.watched:
                self._send((peer, kind, uri), partial(peer.connection.send_resource_updated, uri))

    def _send(self, key: object, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Each in its own task, so a client that is not reading holds up nobody. It is owed each piece of news once."""
        if key not in self._sending or self._sending[key].done():
            task = self._sending[key] = asyncio.create_task(work())
            task.add_done_callback(lambda _: self._sending.get(key) is task and self._sending.pop(key))
