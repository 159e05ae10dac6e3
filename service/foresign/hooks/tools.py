"""The hosts' tools, as Foresign's `host.*` capabilities."""

from __future__ import annotations

import os
import re

from foresign.hooks import HookError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# By host, then by capability. A tool that is not here is `host.other`.
TOOLS = {
    "claude": {
        "shell": "Bash Monitor",
        "read": "Read NotebookRead",
        "search": "Glob Grep LS",
        "write": "Write",
        "edit": "Edit MultiEdit NotebookEdit",
        "fetch": "WebFetch WebSearch",
        "internal": "TodoWrite TodoRead TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop BashOutput KillShell"
        " AskUserQuestion EnterPlanMode ExitPlanMode ToolSearch Task Agent",
    },
    "codex": {
        "shell": "Bash",
        "read": "view_image",
        "edit": "apply_patch",
        "internal": "update_plan request_user_input",
    },
    "gemini": {
        "shell": "run_shell_command",
        "read": "read_file read_many_files",
        "search": "list_directory glob grep_search search_file_content",
        "write": "write_file",
        "edit": "replace",
        "fetch": "web_fetch google_web_search",
        "internal": "write_todos ask_user enter_plan_mode exit_plan_mode update_topic get_internal_docs",
    },
    "copilot": {
        "shell": "bash",
        "read": "view",
        "search": "grep rg glob",
        "write": "create",
        "edit": "edit apply_patch",
        "fetch": "web_fetch web_search",
        "internal": "report_intent update_todo ask_user read_bash stop_bash list_bash task_complete",
    },
    "cursor": {
        "shell": "Shell",
        "read": "Read",
        "search": "Grep Glob LS",
        "write": "Write",
        "edit": "Edit StrReplace",
        "fetch": "WebFetch WebSearch",
        "internal": "TodoWrite",
    },
}
PATH_NAMES = ("file_path", "notebook_path", "absolute_path", "dir_path", "path", "paths", "include")
FILTER_NAMES = ("glob", "include_pattern")
# The fields in which each host's shell tool takes a folder to run in.
FOLDER_NAMES = {"codex": ("workdir",), "gemini": ("dir_path",), "cursor": ("working_directory", "cwd")}
# What a shell call says only to its reader. A model rewords these when it repeats a call that was approved.
DESCRIPTIONS = ("description", "justification", "explanation", "requestSandboxBypassReason")
# The fields by which a call asks to leave its host's own sandbox, or to widen it.
SANDBOX_NAMES = (
    "dangerouslyDisableSandbox",
    "sandbox_permissions",
    "with_escalated_permissions",
    "additional_permissions",
    "requestSandboxBypass",
    "required_permissions",
)
STAYS_IN_SANDBOX: tuple[Any, ...] = (None, False, "false", "use_default", [], {})
PATCHED = r"\*\*\* (?:(?:Add|Update|Delete) File|Move to):\s*(.+)"
BRACES = r"\{([^{}]*)\}"
MAX_FILTERS = 1000


def as_call(host: str, tool: str, given: Any, cwd: str) -> tuple[str, dict[str, Any]]:
    """Every field that the tool was given is kept, known or not, except a shell call's descriptions."""
    kind = next((kind for kind, tools in TOOLS[host].items() if tool in tools.split()), "other")
    if kind in ("internal", "other"):
        return f"host.{kind}", {"tool": tool, "arguments": given}
    if tool == "apply_patch" and isinstance(given, str):
        given = {"command": given}
    if not isinstance(given, dict):
        raise HookError(f"the input of {tool} is not an object")
    if any(given.get(name) not in STAYS_IN_SANDBOX for name in SANDBOX_NAMES):
        given = {**given, "leaves_sandbox": True}
    if kind == "shell":
        kept = {name: value for name, value in given.items() if name not in DESCRIPTIONS}
        return "host.shell", {**kept, "cwd": _folder_of(host, tool, given, cwd)}
    if kind == "fetch":
        links = _texts(given, "url", "urls") or re.findall(r"https?://\S+", str(given.get("prompt", "")))
        return "host.fetch", {**given, "urls": links}
    return f"host.{kind}", {**given, "paths": _paths_of(tool, kind, given, cwd)}


def _folder_of(host: str, tool: str, given: dict[str, Any], cwd: str) -> str:
    """Where a command runs. A host may ignore a field that is another host's, so such a field must change nothing."""

    def folders_in(*names: str) -> list[str]:
        return [_absolute(folder, cwd) for folder in _texts(given, *names)]

    folder = next(iter(folders_in(*FOLDER_NAMES.get(host, ()))), cwd)
    named = folders_in(*(name for names in FOLDER_NAMES.values() for name in names))
    if any(os.path.normpath(other) != os.path.normpath(folder) for other in named):
        raise HookError(f"the input of {tool} leaves it open in which folder the command would run")
    return folder


def _paths_of(tool: str, kind: str, given: dict[str, Any], cwd: str) -> list[str]:
    if tool == "apply_patch":
        lines = (line for text in _texts(given, "command", "input", "patch") for line in text.split("\n"))
        paths = [header[1] for line in lines if (header := re.fullmatch(PATCHED, line.strip()))]
    elif tool == "read_many_files":
        paths = _matching([_absolute(it, cwd) for text in _texts(given, *PATH_NAMES) for it in _spelt_out(text)])
    else:
        paths = _texts(given, *PATH_NAMES)
    if kind == "search":  # a filter such as `.env` chooses what is read
        folders = paths or [cwd]
        spelt_out = (it for text in _texts(given, *FILTER_NAMES) for it in _spelt_out(text))
        filters = [it for text in spelt_out for it in re.split(r"[\s,]+", text) if it and it[0] != "!"]
        paths = [*folders, *(os.path.join(folder, it) for folder in folders for it in filters)]
    if not paths:
        raise HookError(f"the input of {tool} names no file")
    return [_absolute(path, cwd) for path in paths]


def _spelt_out(pattern: str) -> list[str]:
    """`*.{pem,key}` as `*.pem` and `*.key`."""
    patterns = [pattern]
    while any(groups := [re.search(BRACES, it) for it in patterns]):
        patterns = [
            it[: group.start()] + choice + it[group.end() :] if group else it
            for it, group in zip(patterns, groups, strict=True)
            for choice in (group[1].split(",") if group else [""])
        ]
        if len(patterns) > MAX_FILTERS:
            raise HookError(f"a filter stands for more than the limit of {MAX_FILTERS} patterns")
    return patterns


def _matching(patterns: list[str]) -> list[str]:
    from foresign.hooks.wildcards import files_matching

    return [*patterns, *(it for pattern in patterns for it in files_matching(pattern, at_any_depth=True))]


def _texts(given: dict[str, Any], *names: str) -> list[str]:
    values = (given.get(name) for name in names)
    return [
        it for value in values for it in (value if isinstance(value, list) else [value]) if isinstance(it, str) and it
    ]


def _absolute(path: str, cwd: str) -> str:
    return os.path.join(cwd, os.path.expanduser(path))
