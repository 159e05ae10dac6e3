"""Where an upstream's program starts when it has no `cwd`.

One that runs commands starts in the workspace, so that its commands do not run beside the signing key. Any other
stays in the configuration's folder: `python -m` and `npx` look for code where they start, and agents can write in the
workspace. Only its tools tell which kind it is, so the first kind is started twice.

For the same reason, the launcher of one that was moved must take nothing from the workspace.
"""

import os
import re
from itertools import pairwise
from pathlib import Path

from foresign.config import UpstreamConfig
from foresign.errors import HandlerError
from foresign.model.capability import Capability
from foresign.model.text import snake_case

COMMAND_ARGUMENTS = frozenset({"command", "commands", "cmd", "command_line", "script"})
PYTHON = re.compile(r"python[\d.]*")
NODE_LAUNCHERS = ("npx", "npm", "pnpx", "pnpm", "yarn", "bunx", "bun")
READ_BY_LAUNCHER = {
    **dict.fromkeys(
        NODE_LAUNCHERS, ("node_modules", "package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml")
    ),
    "uv": (".venv", "pyproject.toml", "uv.toml", ".python-version"),
}
MOVED = (
    "it runs commands and has no `cwd`, so it starts in {folder}, away from the signing key:"
    " give full paths in its `command`, `args` and `env`, or set upstreams.{name}.cwd"
)


def may_be_moved(upstream: UpstreamConfig) -> bool:
    return bool(upstream.command) and upstream.paths != "remote" and "cwd" not in upstream.model_fields_set


def takes_commands(tool: Capability) -> bool:
    """By its schema alone, for a tool that the pack does not declare."""
    named = (tool.shape.member(name) for name in tool.shape.property_names if snake_case(name) in COMMAND_ARGUMENTS)
    return any(not any("enum" in schema for schema in shape.schemas) for shape in named)


def moved_to(folder: Path, upstream: UpstreamConfig) -> UpstreamConfig:
    """Its command, and the arguments that name something beside the configuration, go on naming the same."""
    command, start = upstream.command or "", upstream.cwd
    arguments = [
        argument if previous == "-m" else _with_full_path(argument, start)  # after -m stands a module's name
        for previous, argument in pairwise(["", *upstream.args])
    ]
    if "-m" in arguments:
        at = arguments.index("-m")
        program = [command, *(word for word in arguments[:at] if not word.startswith("-"))][-1]
        if PYTHON.fullmatch(os.path.basename(program)):
            arguments.insert(at, "-P")  # or it would import from the folder where it starts
    command = str(start / os.path.expanduser(command)) if "/" in command else command
    return upstream.model_copy(update={"command": command, "args": arguments, "cwd": folder})


def refuse_planted_code(moved: UpstreamConfig) -> None:
    """These launchers have no flag to ignore the folder. Even under --prefix, npx runs a `node` that is there."""
    launcher = os.path.basename(moved.command or "")
    if launcher == "uv" and {"tool", "--directory"} & set(moved.args):  # then it looks elsewhere
        return
    for name in READ_BY_LAUNCHER.get(launcher, ()):
        if os.path.lexists(moved.cwd / name):
            raise HandlerError(f"{launcher} would use {name}, which agents can write: install the server")


def _with_full_path(argument: str, start: Path) -> str:
    option, equals, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
    is_beside = value and not os.path.isabs(value) and os.path.exists(start / value)
    return f"{option}{equals}{start / value}" if is_beside else argument
