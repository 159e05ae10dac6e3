"""Where an upstream's program starts when it has no `cwd`.

One that runs commands starts in the workspace, so that its commands do not run beside the signing key. Any other
stays in the configuration's folder: `python -m` and `npx` look for code where they start, and agents can write in the
workspace. Only its tools tell which kind it is, so the first kind is started twice.
"""

import os
from itertools import pairwise
from pathlib import Path

from foresign.config import UpstreamConfig
from foresign.model.capability import Capability
from foresign.model.text import snake_case

COMMAND_ARGUMENTS = frozenset({"command", "commands", "cmd", "command_line", "script"})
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
    command = str(start / os.path.expanduser(command)) if "/" in command else command
    return upstream.model_copy(update={"command": command, "args": arguments, "cwd": folder})


def _with_full_path(argument: str, start: Path) -> str:
    option, equals, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
    is_beside = value and not os.path.isabs(value) and os.path.exists(start / value)
    return f"{option}{equals}{start / value}" if is_beside else argument
