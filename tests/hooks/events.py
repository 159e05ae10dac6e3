"""Running the installed hook on events in each host's form."""

import json
import os
import subprocess
from pathlib import Path

from tests.rig import FORESIGN

HOOK = str(Path(FORESIGN).with_name("foresign-hook"))
SHELLS = {"claude": "Bash", "codex": "Bash", "gemini": "run_shell_command", "copilot": "bash", "cursor": "Shell"}


def event(host, given, cwd, tool=None, result=None):
    """With a result, it is the event after the tool."""
    tool, given = tool or SHELLS[host], {"command": given} if isinstance(given, str) else given
    if host == "copilot":
        after = {"toolResult": {"resultType": "success", "textResultForLlm": result}} if result else {}
        return {"sessionId": "s", "cwd": str(cwd), "toolName": tool, "toolArgs": json.dumps(given), **after}
    names = {"gemini": ("BeforeTool", "AfterTool"), "cursor": ("preToolUse", "postToolUse")}
    shaped = {"claude": {"stdout": result, "stderr": "", "interrupted": False}, "gemini": {"llmContent": result}}
    return {
        "session_id": "s",
        "cwd": str(cwd),
        "hook_event_name": names.get(host, ("PreToolUse", "PostToolUse"))[bool(result)],
        "tool_name": tool,
        "tool_input": given,
        **({"tool_output" if host == "cursor" else "tool_response": shaped.get(host, result)} if result else {}),
    }


class Hook:
    def __init__(self, home, *options):
        self.options, self.environment = list(map(str, options)), {**os.environ, "HOME": str(home)}

    def run(self, host, sent):
        text = sent if isinstance(sent, str) else json.dumps(sent)
        return subprocess.run(
            [HOOK, host, *self.options], input=text, capture_output=True, text=True, env=self.environment
        )

    def output(self, host, *arguments, **options):
        done = self.run(host, event(host, *arguments, **options))
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def verdict(self, host, *arguments, **options):
        """`allow`, `deny` or `ask`, as that host reads the answer."""
        if not (text := self.output(host, *arguments, **options)):
            return "allow"
        answer = json.loads(text)
        if host in ("claude", "codex"):
            return answer["hookSpecificOutput"]["permissionDecision"]
        return answer[{"gemini": "decision", "copilot": "permissionDecision", "cursor": "permission"}[host]]
