"""Gemini CLI."""

from foresign.hooks.host import Host, Json, as_text


class Gemini(Host):
    name = "gemini"
    before, after = ("BeforeTool",), ("AfterTool",)
    tools = {
        "shell": "run_shell_command",
        "read": "read_file read_many_files",
        "search": "list_directory glob grep_search search_file_content",
        "write": "write_file",
        "edit": "replace",
        "fetch": "web_fetch google_web_search",
        "internal": "write_todos ask_user enter_plan_mode exit_plan_mode update_topic get_internal_docs",
    }
    wildcard_tools = ("read_many_files",)
    folder_fields = ("dir_path",)
    user_settings = project_settings = ".gemini/settings.json"
    managed_settings = "etc/gemini-cli/settings.json"
    server_files = (user_settings,)
    managed_server_files = (f"/{managed_settings}", "/Library/Application Support/GeminiCli/settings.json")
    mcp_prefix = "mcp_{}_"

    @staticmethod
    def hook_entry(command: str, seconds: int) -> Json:
        return {"hooks": [{"type": "command", "command": command, "timeout": seconds * 1000}]}

    @classmethod
    def switches_off(cls, settings: Json, command: str, *, is_managed: bool) -> bool:
        switches = settings.get("hooksConfig") or {}
        return switches.get("enabled") is False or command in switches.get("disabled", ())

    @property
    def result(self) -> object:
        response = self.event.get("tool_response")
        if not isinstance(response, dict):
            return response
        if not response.get("error"):
            return response.get("llmContent", response)
        self.status = "error"
        return {name: response.get(name) for name in ("llmContent", "error")}

    def deny(self, reason: str) -> Json:
        return {"decision": "deny", "reason": reason}

    def replace(self, result: object) -> Json:
        return self.deny(as_text(result))


HOST = Gemini
