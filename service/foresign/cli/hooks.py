"""foresign hooks"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from foresign.cli.output import print_json, say
from foresign.config import load_config
from foresign.errors import CheckFailedError, FileError, ForesignError
from foresign.hooks import HookError
from foresign.hooks.host import host_names
from foresign.hooks.install import Scope, Settings, command_for, faults_of, installed
from foresign.hooks.resident_link import Resident
from foresign.model.text import JsonObject, visible

Host = StrEnum("Host", host_names())  # type: ignore[misc]  # mypy wants the names written out
ScopeOption = Annotated[Scope, typer.Option(help="Whose settings: yours, this folder's, or every user's.")]
RootOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="For --scope managed: use the files under this folder, such as /.")
]


def install(
    host: Host,
    scope: ScopeOption = Scope.USER,
    url: Annotated[str | None, typer.Option(help="A central Foresign, in place of --config.")] = None,
    token_file: Annotated[str | None, typer.Option(metavar="FILE", help="For --url. It may start with ~.")] = None,
    program: Annotated[Path | None, typer.Option(metavar="FILE", help="Where foresign-hook will be.")] = None,
    root: RootOption = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    if bool(url) != bool(token_file) or (url and not url.startswith(("http://", "https://"))):
        raise ForesignError("--url takes an http:// or https:// address, and goes with --token-file")
    if url and token_file:
        token_path = token_file if token_file.startswith("~") else str(Path(token_file).absolute())
        options = ["--url", url, "--token-file", token_path]
    else:
        options = ["--config", str(load_config(config_file, needs=()).file)]
    settings = Settings.at(host, scope, root or Path("/"))
    wanted = settings.with_hook(command_for(host, options, program))
    if scope is Scope.MANAGED and not root:
        typer.echo(f"Deploy this as {settings.file}, or give --root to write it:", err=True)
        print(settings.render(wanted), end="")
        return
    _change(settings, wanted, scope)
    say(settings.host.after_install)
    say(f"`foresign hooks status {host}` says whether the hook is in force.")


def uninstall(
    host: Host,
    scope: ScopeOption = Scope.USER,
    root: RootOption = None,
    _config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    if scope is Scope.MANAGED and not root:
        raise ForesignError("--scope managed needs --root", advice="give --root / for this machine's own files")
    settings = Settings.at(host, scope, root or Path("/"))
    _change(settings, settings.without_hook(), scope)


def status(
    host: Host,
    scope: Annotated[Scope | None, typer.Option(help="By default, all three.")] = None,
    root: RootOption = None,
    _config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    root = root or Path("/")
    files = installed(host, [scope] if scope else list(Scope), root)
    found = {str(settings.file): list(faults_of(settings, root)) for settings in files}
    is_in_force = any(not faults for faults in found.values())
    if as_json:
        print_json({"host": host, "in_force": is_in_force, "files": found})
    for file, faults in {} if as_json else found.items():
        say(visible(f"{file}: {'; '.join(faults) or 'installed and switched on, and Foresign answers'}"))
    if not is_in_force:
        raise CheckFailedError(
            f"the hook is not in force for {host}", advice=None if found else f"run `foresign hooks install {host}`"
        )


def stop(config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    if not config_file.exists():
        raise FileError(config_file, "no such file", advice="give the --config that the hook was installed with")
    try:
        was_running = Resident(str(config_file)).stop()
    except HookError as error:
        raise ForesignError(str(error)) from None
    say("The resident process has ended." if was_running else "No resident process is running.")


def _change(settings: Settings, wanted: JsonObject, scope: Scope) -> None:
    if wanted == settings.read():
        say(f"{settings.file} needs no change.")
        return
    difference, backup = settings.write(wanted, is_shared=scope is not Scope.USER)
    if backup:
        say(f"Its comments cannot be kept, so the file as it was is now {backup}.")
    for line in difference:
        say(visible(line))
