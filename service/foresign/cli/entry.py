"""The `foresign` command."""

import atexit
import gc
import io
import os
import re
import sys
from typing import Annotated

import typer

from foresign import __version__
from foresign.cli.commands import FORESIGN, command_group
from foresign.errors import ForesignError
from foresign.model.text import visible
from foresign.support.known_secrets.matching import OWN_FORM
from foresign.support.variables import fit_to_print

JWT = re.compile(r"eyJ[\w-]{10,}\.eyJ[\w-]+\.")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"foresign {__version__}")
        raise typer.Exit


def foresign(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Judge every tool call that an AI agent makes, and sign the judgement before the tool runs."""


def _refuse_secrets_among(arguments: list[str]) -> None:
    """No command takes one, and whatever error it led to would repeat it."""
    if any(OWN_FORM.search(argument) or JWT.search(argument) for argument in arguments):
        raise ForesignError(
            "an argument is a token or a private key, which no command takes",
            advice="--token-file takes a file's name, and --key takes the public key that `foresign audit key` prints",
        )


def _application_for(arguments: list[str]) -> typer.Typer:
    _refuse_secrets_among(arguments)
    app = command_group(FORESIGN, [argument for argument in arguments if not argument.startswith("-")])
    app.callback()(foresign)
    return app


def _application_for_this_process() -> typer.Typer:
    """Looking for garbage among modules, as they load and again at exit, would be a third of a short command's time."""
    gc.disable()
    app = _application_for(sys.argv[1:])
    gc.freeze()
    gc.set_threshold(20_000)  # or a page of records, too, would be searched for cycles many times over
    gc.enable()
    atexit.register(gc.freeze)
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # a signed note is UTF-8 in any locale
    try:
        app = _application_for_this_process() if arguments is None else _application_for(arguments)
        app(arguments, prog_name="foresign")
    except ForesignError as error:
        print(f"error: {visible(fit_to_print(error.message))}", file=sys.stderr)
        if error.advice:
            print(f"  help: {visible(fit_to_print(error.advice))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would complain again as it exits
        sys.exit(1)
    except OSError as error:
        print(f"error: {visible(fit_to_print(str(error)))}", file=sys.stderr)
        sys.exit(2)
