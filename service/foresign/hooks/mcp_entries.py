"""Whether an MCP tool is this very Foresign's, whose own gate will judge the call. A server's name proves nothing."""

import json
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Each host's server lists, under the home and under every folder down to the project; and how it names a tool.
LISTS = {
    "claude": ((".claude.json", ".mcp.json"), "mcp__{}__"),
    "codex": ((".codex/config.toml",), "mcp__{}__"),
    "gemini": ((".gemini/settings.json",), "mcp_{}_"),
    "copilot": ((".copilot/mcp-config.json", ".mcp.json", ".github/mcp.json"), "{}-"),
}

MOVED_BY = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "copilot": "COPILOT_HOME"}
"""The variable that puts a user's own files in another folder."""
MANAGED = {
    "claude": ("/etc/claude-code/managed-mcp.json", "/Library/Application Support/ClaudeCode/managed-mcp.json"),
    "codex": ("/etc/codex/config.toml", "/etc/codex/managed_config.toml"),
    "gemini": ("/etc/gemini-cli/settings.json", "/Library/Application Support/GeminiCli/settings.json"),
}


def servers_of(host: str, tool: str, cwd: str) -> list[tuple[str, str, Any]]:
    """Every entry that could be the tool's server: its name, the tool's own name, and its settings."""
    names, prefix = LISTS.get(host, ((), ""))
    files = {folder / name for folder in (Path.home(), Path(cwd), *Path(cwd).parents) for name in names}
    files |= set(map(Path, MANAGED.get(host, ())))
    if moved := os.environ.get(MOVED_BY.get(host, "")):
        files.add(Path(moved, Path(names[0]).name))
    return [
        (name, tool.removeprefix(start), entry)
        for file in files
        if file.is_file()
        for name, entry in _entries_in(file, cwd)
        for start in {
            prefix.format(name),
            prefix.format(re.sub(r"\W", "_", name)),
            prefix.format(re.sub(r"[^\w-]", "_", name)),
        }
        if tool.startswith(start)
    ]


def _entries_in(file: Path, cwd: str) -> Iterator[tuple[str, Any]]:
    """Raises for a list that cannot be read, as it could hold any entry."""
    text = file.read_text("utf-8-sig")
    data = tomllib.loads(text) if file.suffix == ".toml" else json.loads(text)
    projects = [it for folder, it in data.get("projects", {}).items() if Path(cwd).is_relative_to(folder)]
    for part in (data, *projects):
        yield from (part.get("mcpServers") or part.get("mcp_servers") or {}).items()


def could_be_ours(tool: str, own_name: str) -> bool:
    """Outside the form `mcp__server__tool`, `gate-db-drop` may belong to a server `gate-db` that no file lists."""
    return tool.startswith("mcp__") or "__" in own_name or own_name.startswith("chaoscore_")


def is_this_foresign(entry: Any, *, config: str | None, url: str | None) -> bool:
    if not isinstance(entry, dict):
        return False
    if "command" not in entry:
        return bool(url) and str(entry.get("url") or entry.get("httpUrl")).rstrip("/") == f"{url}/mcp"
    if not config or "url" in entry or any(re.match("PATH$|PYTHON|LD_|DYLD_", it) for it in entry.get("env") or ()):
        return False
    match entry.get("args"):
        case ["serve", "--config" | "-c", str(file)] if os.path.isabs(file):
            program, ours = shutil.which(entry["command"]), Path(sys.executable).with_name("foresign")
            return bool(
                program and os.path.isabs(program) and ours.samefile(program) and os.path.samefile(file, config)
            )
    return False
