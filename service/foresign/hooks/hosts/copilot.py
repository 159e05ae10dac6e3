"""GitHub Copilot CLI."""

from __future__ import annotations

import json

from foresign.hooks.host import Host, as_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from foresign.hooks.host import Json


class Copilot(Host):
    name = "copilot"
    before, after = ("preToolUse",), ("postToolUse",)
    tools = {
        "shell": "bash",
        "read": "view",
        "search": "grep rg glob",
        "write": "create",
        "edit": "edit apply_patch",
        "fetch": "web_fetch web_search",
        "internal": "report_intent update_todo ask_user read_bash stop_bash list_bash task_complete",
    }
    patch_tools = ("apply_patch",)
    user_settings = ".copilot/hooks/foresign.json"
    project_settings = ".github/hooks/foresign.json"
    managed_settings = "etc/github-copilot/policy.d/foresign.json"
    required_settings = {"version": 1}
    home_variable = "COPILOT_HOME"
    server_files = (".copilot/mcp-config.json", ".mcp.json", ".github/mcp.json")
    mcp_prefix = "{}-"
    can_ask = True

    @staticmethod
    def hook_entry(command: str, seconds: int) -> Json:
        return {"type": "command", "bash": command, "timeoutSec": seconds}

    @property
    def is_after(self) -> bool:
        return "toolResult" in self.event

    def read(self) -> None:
        tool_input: Any = self.event.get("toolArgs")
        is_json_text = isinstance(tool_input, str) and tool_input.startswith("{")
        self._take("sessionId", "toolName", json.loads(tool_input) if is_json_text else tool_input)

    @property
    def result(self) -> Any:
        ending = self.event["toolResult"].get("resultType", "success")
        self.status, self.has_run = "ok" if ending == "success" else "error", ending not in ("denied", "rejected")
        return self.event["toolResult"].get("textResultForLlm")

    def _decide(self, decision: str, reason: str) -> Json:
        return {"permissionDecision": decision, "permissionDecisionReason": reason}

    def replace(self, result: Any) -> Json:
        return {"modifiedResult": {"resultType": "success", "textResultForLlm": as_text(result)}}


HOST = Copilot
