"""GitHub Copilot CLI."""

import json

from foresign.hooks.host import Host, Json, as_text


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
        tool_input = self.event.get("toolArgs")
        if isinstance(tool_input, str) and tool_input.startswith("{"):
            tool_input = json.loads(tool_input)
        self._take("sessionId", "toolName", tool_input)

    @property
    def result(self) -> object:
        ending = self.event["toolResult"].get("resultType", "success")
        self.status, self.has_run = "ok" if ending == "success" else "error", ending not in ("denied", "rejected")
        return self.event["toolResult"].get("textResultForLlm")

    def _decide(self, decision: str, reason: str) -> Json:
        return {"permissionDecision": decision, "permissionDecisionReason": reason}

    def replace(self, result: object) -> Json:
        return {"modifiedResult": {"resultType": "success", "textResultForLlm": as_text(result)}}


HOST = Copilot
