"""Pairing the event after a tool with the one before it. Each call leaves an empty file, whose name says it all."""

from __future__ import annotations

import json
import os
import time
import zlib

from foresign.hook import HookError
from foresign.hook.hosts import Host

KEPT_SECONDS = 2 * 24 * 3600


class Pending:
    def __init__(self, folder: str, host: Host) -> None:
        """Some hosts send no id, and then a call is known by its input."""
        call = json.dumps(
            [host.session, host.tool, host.event.get("tool_use_id") or host.given], sort_keys=True
        ).encode()
        self._key = f"{zlib.crc32(call):08x}{zlib.adler32(call):08x}"
        self._folder = os.path.join(folder, "calls")

    def add(self, call: str, *, needs_masking: bool) -> None:
        os.makedirs(self._folder, exist_ok=True)
        name = f"{self._key}.{time.time_ns()}.{call}.{'masked' if needs_masking else 'plain'}"
        os.close(os.open(os.path.join(self._folder, name), os.O_CREAT | os.O_EXCL, 0o600))

    def take(self) -> tuple[str, bool]:
        """The newest, as an older one may be a call that its user turned down. Also clears away the stale."""
        names, oldest = sorted(os.listdir(self._folder), reverse=True), time.time_ns() - KEPT_SECONDS * 10**9
        calls = [name.split(".") for name in names if name.count(".") == 3]
        for stale in (it for it in calls if int(it[1]) < oldest):
            self._remove(stale)
        for parts in calls:
            if parts[0] == self._key and self._remove(parts):
                return parts[2], parts[3] != "plain"
        raise HookError("no permit is known for this call")

    def _remove(self, parts: list[str]) -> bool:
        try:
            os.unlink(os.path.join(self._folder, ".".join(parts)))
        except FileNotFoundError:  # another hook was quicker
            return False
        return True
