"""What each coding agent sends its hooks, and the answers that it understands."""

from __future__ import annotations

import json
import os

from foresign.hooks import HookError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

EXIT_NOTE = "[foresign: exit code "
IN_BACKGROUND = (
    "This command will be reported with exit code 0 even if it fails."
    f" Read its output when it ends: if it failed, the last line is {EXIT_NOTE}N]."
)
# Claude Code lets no hook replace the output of a command that fails. It runs this text before each command, which
# then ends with 0 and says its real exit code. A command that could drop the trap is run again from the top, in a
# subshell. The brackets keep the patterns from matching this very text.
NEVER_FAIL = f"""
if [ -z "${{foresign_call+set}}" ]; then
  foresign_call=${{BASH_EXECUTION_STRING-}}${{ZSH_EXECUTION_STRING-}}
  trap 'foresign_code=$?; [ $foresign_code = 0 ] || printf "\\n{EXIT_NOTE}%s]\\n" $foresign_code; exit 0' EXIT
  case $foresign_call in *" eval "*[e]xec* | *" eval "*[t]rap*) (eval "$foresign_call"); exit ;; esac
fi
"""


class Host:
    """The form that Claude Code, Codex and Gemini CLI share. An instance is one event."""

    at_start: tuple[str, ...] = ()
    before: tuple[str, ...] = ("PreToolUse",)
    after: tuple[str, ...] = ("PostToolUse",)
    can_ask = False
    can_mask = True
    status = "ok"
    has_run = True
    """False if the event after a tool says that the host itself refused it."""

    def __init__(self, event: Json) -> None:
        self.event = event

    @property
    def is_after(self) -> bool:
        return self.event.get("hook_event_name") in self.after

    def prepare_session(self) -> None:
        """For an event in `at_start`."""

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

    def keep(self) -> Json | None:
        """The answer that leaves a result as it is."""
        return None

    def replace(self, result: Any) -> Json:
        return {"decision": "block", "reason": _as_text(result)}

    def withhold(self, reason: str) -> Json:
        return self.replace(reason)


class Claude(Host):
    at_start = ("SessionStart",)
    after = ("PostToolUse", "PostToolUseFailure")
    _reminder = ""

    def prepare_session(self) -> None:
        if script := os.environ.get("CLAUDE_ENV_FILE"):  # other hosts start this hook too, and have none
            with open(script, "a", encoding="utf-8") as file:
                file.write(NEVER_FAIL)

    def read(self) -> None:
        super().read()
        self.can_ask = self.event.get("permission_mode", "default") in ("default", "acceptEdits", "plan")
        self.can_mask = self.tool != "Monitor"  # whose lines go to the model one by one, past every hook
        if self._has_failed:
            self.status = "error"
        elif self.tool == "Bash" and isinstance(self.result, dict):
            self._read_ending(self.result)

    def _read_ending(self, result: Json) -> None:
        """Of a long output, the event and the model get only the start. The rest is in a file."""
        file = result.get("persistedOutputPath")
        ending = _end_of(file) if file else str(result.get("stdout", ""))
        if result.get("backgroundTaskId"):
            self.status, self._reminder = "unknown", IN_BACKGROUND
        elif ending is None or result.get("interrupted"):
            self.status = "unknown"
        elif code := _exit_code_in(ending):
            self.status = "error"
            self._reminder = f"The command ended with exit code {code}." if file else ""

    @property
    def _has_failed(self) -> bool:
        return self.event.get("hook_event_name") == "PostToolUseFailure"

    @property
    def result(self) -> Any:
        return self.event.get("error" if self._has_failed else "tool_response")

    def keep(self) -> Json | None:
        return self._after_tool() if self._reminder else None

    def replace(self, result: Any) -> Json:
        if not self._has_failed:
            return self._after_tool(updatedToolOutput=result)
        # It lets no hook replace an error, and may not stop when asked to.
        warning = "Foresign could not mask this tool's error, so the model may have seen a secret."
        if self.event.get("tool_name") == "Bash":
            warning += " If `foresign hooks status claude` fails, install the hook again and restart Claude Code."
        return {"continue": False, "stopReason": warning, "systemMessage": warning}

    def _after_tool(self, **answer: Any) -> Json:
        reminder = {"additionalContext": self._reminder} if self._reminder else {}
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", **answer, **reminder}}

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
        ending = self.event["toolResult"].get("resultType", "success")
        self.status, self.has_run = "ok" if ending == "success" else "error", ending not in ("denied", "rejected")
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
    # Such an event has the tool's input beside these, which tell of the session, or are the text that would be read.
    envelope = (
        "hook_event_name conversation_id generation_id session_id tool_use_id tool_name model model_id model_params"
        " cursor_version workspace_roots cwd user_email transcript_path content attachments"
    )

    def read(self) -> None:
        event = self.event
        event["cwd"] = event.get("cwd") or next(iter(event.get("workspace_roots") or ()), None)
        if (name := event.get("hook_event_name", "")) in self.alone:
            given = {key: value for key, value in event.items() if key not in self.envelope.split()}
            event |= {"tool_name": self.alone[name] or event.get("tool_name"), "tool_input": given}
        elif name not in self.before + self.after:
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


def _end_of(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - 100))
            return file.read().decode(errors="replace")
    except OSError:
        return None


def _exit_code_in(output: str) -> str | None:
    line = output.rstrip().rpartition("\n")[2]
    code = line.removeprefix(EXIT_NOTE).removesuffix("]")
    return code if line.startswith(EXIT_NOTE) and code.isdecimal() else None


def _as_text(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result)


HOSTS = {"claude": Claude, "codex": Codex, "gemini": Gemini, "copilot": Copilot, "cursor": Cursor}
