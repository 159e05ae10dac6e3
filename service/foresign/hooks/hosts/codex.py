"""Codex."""

import json
import os
import re

from foresign.hooks.host import Host, Json

UNTRUSTED = "Codex skips a hook until you trust it: start Codex and use /hooks"


class Codex(Host):
    name = "codex"
    tools = {"shell": "Bash", "read": "view_image", "edit": "apply_patch", "internal": "update_plan request_user_input"}
    patch_tools = ("apply_patch",)
    folder_fields = ("workdir",)
    user_settings = project_settings = ".codex/hooks.json"
    managed_settings = "etc/codex/requirements.toml"
    home_variable = "CODEX_HOME"
    after_install = f"{UNTRUSTED}."
    server_files = (".codex/config.toml",)
    managed_server_files = ("/etc/codex/config.toml", "/etc/codex/managed_config.toml")
    servers_key = "mcp_servers"

    @staticmethod
    def further_settings(user_folder: str) -> list[str]:
        return [os.path.join(user_folder, "config.toml")]

    @classmethod
    def switches_off(cls, settings: Json, command: str, *, is_managed: bool) -> bool:
        features = settings.get("features") or {}
        is_barred = settings.get("allow_managed_hooks_only") and not is_managed
        return bool(is_barred) or False in (features.get("hooks"), features.get("codex_hooks"))

    @staticmethod
    def why_skipped(file: str, entries: list[tuple[str, int, Json]], further_settings: list[Json]) -> str | None:
        """It trusts each entry by its place and its hash, so a changed command must be trusted again."""
        states = further_settings[0].get("hooks", {}).get("state", {})
        for event, position, entry in entries:
            event_name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
            state = states.get(f"{file}:{event_name}:{position}:0", {})
            if state.get("trusted_hash") != _hash_of(event_name, entry) or not state.get("enabled", True):
                return UNTRUSTED
        return None

    @property
    def project(self) -> str | None:
        """An event's `cwd` is wherever the model asked to work. The transcript says where the session began."""
        try:
            with open(self.event.get("transcript_path") or "", "rb") as transcript:
                return str(json.loads(transcript.readline())["payload"]["cwd"])
        except (OSError, ValueError, KeyError):
            return None


def _hash_of(event_name: str, entry: Json) -> str:
    from hashlib import sha256  # slow to import, and no event needs it

    identity = {"event_name": event_name, "hooks": [{**hook, "async": False} for hook in entry.get("hooks", [])]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode()).hexdigest()}"


HOST = Codex
