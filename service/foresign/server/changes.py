"""Telling clients that a list or a resource has changed, in both protocol eras."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from mcp.server import subscriptions
from mcp.server.connection import Connection

from foresign.capabilities.registry import Registry

LIST_EVENTS: dict[str, subscriptions.ServerEvent] = {
    "tools": subscriptions.ToolsListChanged(),
    "prompts": subscriptions.PromptsListChanged(),
    "resources": subscriptions.ResourcesListChanged(),
}


def watched_by(connection: Connection) -> set[str]:
    uris: set[str] = connection.state.setdefault("watched", set())
    return uris


class Changes:
    def __init__(self, registry: Registry) -> None:
        self._bus = subscriptions.InMemorySubscriptionBus()
        self.listen = subscriptions.ListenHandler(self._bus)
        self._sessions: set[Connection] = set()
        self._sending: set[asyncio.Task[None]] = set()
        registry.listeners.append(self._announce)

    def add_session(self, connection: Connection) -> None:
        if connection not in self._sessions:
            self._sessions.add(connection)
            connection.exit_stack.callback(self._sessions.discard, connection)

    def _announce(self, kind: str, uri: str | None) -> None:
        self._send(self._bus.publish(subscriptions.ResourceUpdated(uri) if uri else LIST_EVENTS[kind]))
        for session in self._sessions:
            if uri is None:
                self._send(session.notify(f"notifications/{kind}/list_changed", None))
            elif uri in watched_by(session):
                self._send(session.send_resource_updated(uri))

    def _send(self, work: Coroutine[Any, Any, None]) -> None:
        """Each in its own task, so that a client which is not reading holds up nobody else."""
        task = asyncio.create_task(work)
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)
