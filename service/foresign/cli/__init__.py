"""The `foresign` command. commands.py lists what it can do."""

from foresign.cli.entry import main

__all__ = ["main"]
