"""Telling the user what became of each entry, and what to put in the client instead."""

from typing import Any

from foresign.cli.common import say
from foresign.model.text import visible
from foresign.setup.importing.client_file import ClientFile
from foresign.setup.importing.clients import entry_for
from foresign.setup.importing.upstreams import Imported


def print_results(results: list[Imported]) -> None:
    for result in results:
        name = result.entry.name
        if result.left_out:
            say(visible(f"  left out  {name}: {result.left_out}"))
            continue
        say(visible(f"  imported  {name}" + (f" as {result.name}" if result.name != name else "")))
        for note in result.notes:
            say(visible(f"            {note}"))


def print_client_entry(client: ClientFile, upstreams: list[Imported], launch: dict[str, Any]) -> None:
    env = {name: variable.in_client for it in upstreams for name, variable in it.variables.items()}
    say(f"\nIn {client.path}, replace the imported servers with this entry.")
    say("A server that stays listed there can still be called without Foresign.")
    if client.has_tool_filter:
        say("The tools that its `tools` turns off have other names now. Deny them with a rule.")
    if any({"timeout", "start_timeout"} & it.settings.keys() for it in upstreams):
        say("Give the entry time-outs as long as the longest that the old ones had.")
    if any(value.startswith("<") for value in env.values()):
        say("No secret was copied: fill in each <...> from the old entry before you delete it.")
    if any(value.startswith("${input:") for value in env.values()):
        say("Keep the file's `inputs`.")
    say("\n" + entry_for(client.client, launch, env).rstrip())
