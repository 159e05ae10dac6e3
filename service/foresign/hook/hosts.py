"""What each coding agent sends its hooks, and the answers that it understands."""

from __future__ import annotations

import json

from foresign.hook import HookError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]


class Host:
    """The form that Claude Code, Codex and Gemini CLI share. An instance is one event."""

    before: tuple[str, ...] = ("PreToolUse",)
    after: tuple[str, ...] = ("PostToolUse",)
    can_ask = False
    can_mask = True
    status = "ok"

    def __init__(self, event: Json) -> None:
        self.event = event

    @property
    def is_after(self) -> bool:
        return self.event.get("hook_event_name") in self.after

    def read(self) -> None:
        if self.event.get("hook_event_name") not in self.before + self.after:
            raise HookError("the event is not one that this hook is for")
        self._take("session_id", "tool_name", self.event.get("tool_input"))

    def _take(self, session: str, tool: str, given: Any) -> None:
        event = self.event
        if not all(isinstance(event.get(name), str) and event[name] for name in (tool, "cwd")):
            raise HookError(f"the event has no {tool} or no cwd")
        self.session, self.tool, self.cwd, self.given = str(event.get(session, "")), event[tool], event["cwd"], given

    @property
    def project(self) -> str | None:
        """The folder that the user gave the agent."""
        return str(self.cwd)

    @property
    def result(self) -> Any:
        return self.event.get("tool_response")

    def deny(self, reason: str) -> Json:
        return self._decide("deny", reason)

    def ask(self, reason: str) -> Json:
        return self._decide("ask", reason)

    def _decide(self, decision: str, reason: str) -> Json:
        answer = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": answer}

    def replace(self, result: Any) -> Json:
        return {"decision": "block", "reason": _as_text(result)}

    def withhold(self, reason: str) -> Json:
        return self.replace(reason)


class Claude(Host):
    after = ("PostToolUse", "PostToolUseFailure")

    def read(self) -> None:
        super().read()
        self.can_ask = self.event.get("permission_mode", "default") in ("default", "acceptEdits", "plan")
        self.status = "error" if self._has_failed else "ok"

    @property
    def _has_failed(self) -> bool:
        return self.event.get("hook_event_name") == "PostToolUseFailure"

    @property
    def result(self) -> Any:
        return self.event.get("error" if self._has_failed else "tool_response")

    def replace(self, result: Any) -> Json:
        if self._has_failed:  # it lets no hook replace an error, and may not stop when asked to
            warning = "Foresign could not mask this tool's error, so the model may have seen a secret."
            return {"continue": False, "stopReason": warning, "systemMessage": warning}
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": result}}

    def withhold(self, reason: str) -> Json:
        """It ignores a replacement that is not in the tool's own shape."""

        def blanked(value: Any, name: str = "") -> Any:
            if isinstance(value, dict):
                return {key: blanked(member, key) for key, member in value.items()}
            if isinstance(value, list):
                return [blanked(item) for item in value[:1]]
            is_keyword = name in ("type", "mode", "status") and str(value).replace("_", "").isalpha()
            return reason if isinstance(value, str) and value and not is_keyword else value

        if str(self.event.get("tool_name")).startswith("mcp__"):  # whose keys are the server's own words
            return self.replace([{"type": "text", "text": reason}])
        return self.replace(blanked(self.result))


class Codex(Host):
    @property
    def project(self) -> str | None:
        """An event's `cwd` is wherever the model asked to work. The transcript says where the session began."""
        try:
            with open(self.event.get("transcript_path") or "", "rb") as transcript:
                return str(json.loads(transcript.readline())["payload"]["cwd"])
        except (OSError, ValueError, KeyError):
            return None


class Gemini(Host):
    before, after = ("BeforeTool",), ("AfterTool",)

    @property
    def result(self) -> Any:
        response = self.event.get("tool_response")
        if not isinstance(response, dict):
            return response
        if not response.get("error"):
            return response.get("llmContent", response)
        self.status = "error"
        return {name: response.get(name) for name in ("llmContent", "error")}

    def deny(self, reason: str) -> Json:
        return {"decision": "deny", "reason": reason}

    def replace(self, result: Any) -> Json:
        return self.deny(_as_text(result))


class Copilot(Host):
    before, after = ("preToolUse",), ("postToolUse",)
    can_ask = True

    @property
    def is_after(self) -> bool:
        return "toolResult" in self.event

    def read(self) -> None:
        given = self.event.get("toolArgs")
        self._take(
            "sessionId", "toolName", json.loads(given) if isinstance(given, str) and given.startswith("{") else given
        )

    @property
    def result(self) -> Any:
        self.status = "ok" if self.event["toolResult"].get("resultType", "success") == "success" else "error"
        return self.event["toolResult"].get("textResultForLlm")

    def _decide(self, decision: str, reason: str) -> Json:
        return {"permissionDecision": decision, "permissionDecisionReason": reason}

    def replace(self, result: Any) -> Json:
        return {"modifiedResult": {"resultType": "success", "textResultForLlm": _as_text(result)}}


class Cursor(Host):
    """From its documents alone."""

    before, after = ("preToolUse",), ("postToolUse",)
    # Events for one kind of tool, which an administrator may have chosen instead.
    alone = {"beforeShellExecution": "Shell", "beforeReadFile": "Read", "beforeMCPExecution": ""}  # noqa: RUF012

    def read(self) -> None:
        event = self.event
        event["cwd"] = event.get("cwd") or next(iter(event.get("workspace_roots") or ()), None)
        if tool := self.alone.get(name := event.get("hook_event_name", "")):
            event |= {
                "tool_name": tool,
                "tool_input": {key: event[key] for key in ("command", "file_path") if key in event},
            }
        elif name not in (*self.before, *self.after, *self.alone):
            raise HookError("the event is not one that this hook is for")
        self._take("conversation_id", "tool_name", event.get("tool_input"))
        self.can_mask = self.tool.startswith("MCP:")

    @property
    def result(self) -> Any:
        return self.event.get("tool_output")

    def deny(self, reason: str) -> Json:
        return {"permission": "deny", "user_message": reason, "agent_message": reason}

    def replace(self, result: Any) -> Json:
        return {"updated_mcp_tool_output": result}


def _as_text(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result)


HOSTS = {"claude": Claude, "codex": Codex, "gemini": Gemini, "copilot": Copilot, "cursor": Cursor}
