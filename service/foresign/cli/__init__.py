"""The `foresign` command. Each command imports what it needs when it runs, which keeps the others quick."""

import io
import os
import re
import sys
from typing import Annotated

import typer

from foresign import __version__
from foresign.cli import (
    approvals,
    audit,
    backup,
    demo,
    doctor,
    history,
    hooks,
    init,
    login,
    opa,
    pause,
    plans,
    policy,
    serve,
    snapshots,
    token,
    tools,
)
from foresign.errors import ForesignError
from foresign.model.text import visible
from foresign.support.known_secrets.matching import OWN_FORM
from foresign.support.variables import fit_to_print

JWT = re.compile(r"eyJ[\w-]{10,}\.eyJ[\w-]+\.")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(init.init)
app.command()(demo.demo)
app.command()(doctor.doctor)
app.command()(login.login)
app.command()(login.logout)
app.command()(serve.serve)
app.command()(serve.console)
app.command()(pause.pause)
app.command()(pause.resume)
app.command()(backup.backup)
app.command()(backup.restore)
app.add_typer(policy.app, name="policy")
app.add_typer(hooks.app, name="hooks")
app.add_typer(history.app, name="history")
app.add_typer(approvals.app, name="approvals")
app.add_typer(audit.app, name="audit")
app.add_typer(plans.app, name="plans")
app.add_typer(snapshots.app, name="snapshots")
app.add_typer(token.app, name="token")
app.add_typer(tools.app, name="tools")
app.add_typer(opa.app, name="opa")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"foresign {__version__}")
        raise typer.Exit


@app.callback()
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


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # a signed note is UTF-8 in any locale
    try:
        _refuse_secrets_among(sys.argv[1:] if arguments is None else arguments)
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
