"""foresign hooks"""

import difflib
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from foresign.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, say
from foresign.config import load_config
from foresign.errors import CheckFailedError, FileError, ForesignError
from foresign.hooks import HookError
from foresign.hooks.install import Scope, Settings, command_for, faults_of, installed
from foresign.hooks.resident_link import Resident
from foresign.model.text import JsonObject, visible
from foresign.support.files import replacing

Host = StrEnum("Host", ["claude", "codex", "gemini", "copilot", "cursor"])
ScopeName = StrEnum("ScopeName", ["user", "project", "managed"])
ScopeOption = Annotated[ScopeName, typer.Option(help="Whose settings: yours, this folder's, or every user's.")]
RootOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="For --scope managed: use the files under this folder, such as /.")
]
NEXT_STEPS = {
    "codex": "Codex skips a hook until you trust it: start Codex and use /hooks.",
    "cursor": "Cursor cannot replace the results of its own tools, so those that a redact rule covers are denied."
    ' Narrow that rule to leave out the server "host".',
}


def install(
    host: Host,
    scope: ScopeOption = ScopeName.user,
    url: Annotated[str | None, typer.Option(help="A central Foresign, in place of --config.")] = None,
    token_file: Annotated[str | None, typer.Option(metavar="FILE", help="For --url. It may start with ~.")] = None,
    program: Annotated[Path | None, typer.Option(metavar="FILE", help="Where foresign-hook will be.")] = None,
    root: RootOption = None,
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    if bool(url) != bool(token_file) or (url and not url.startswith(("http://", "https://"))):
        raise ForesignError("--url takes an http:// or https:// address, and goes with --token-file")
    if url and token_file:
        options = [
            "--url",
            url,
            "--token-file",
            token_file if token_file.startswith("~") else str(Path(token_file).absolute()),
        ]
    else:
        options = ["--config", str(load_config(config_file, needs=()).file)]
    settings = Settings.at(host, Scope(scope), root or Path("/"))
    wanted = settings.with_hook(command_for(host, options, program))
    if scope is ScopeName.managed and not root:
        typer.echo(f"Deploy this as {settings.file}, or give --root to write it:", err=True)
        print(settings.render(wanted), end="")
        return
    _change(settings, wanted, is_shared=scope is not ScopeName.user)
    say(NEXT_STEPS.get(host, "Restart the agent if it is running."))
    say(f"`foresign hooks status {host}` says whether the hook is in force.")


def uninstall(
    host: Host,
    scope: ScopeOption = ScopeName.user,
    root: RootOption = None,
    _config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    if scope is ScopeName.managed and not root:
        raise ForesignError("--scope managed needs --root", advice="give --root / for this machine's own files")
    settings = Settings.at(host, Scope(scope), root or Path("/"))
    _change(settings, settings.without_hook(), is_shared=scope is not ScopeName.user)


def status(
    host: Host,
    scope: Annotated[ScopeName | None, typer.Option(help="By default, all three.")] = None,
    root: RootOption = None,
    _config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    root = root or Path("/")
    found = {
        str(it.file): list(faults_of(it, root))
        for it in installed(host, [Scope(scope)] if scope else list(Scope), root)
    }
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


def _change(settings: "Settings", wanted: JsonObject, *, is_shared: bool) -> None:
    file, before = settings.file, settings.text
    if wanted == (found := settings.read()):
        say(f"{file} needs no change.")
        return
    after = settings.render(wanted) if wanted.keys() - {"version"} else ""
    mode = file.stat().st_mode if file.exists() else 0o644 if is_shared else 0o600
    file.parent.mkdir(parents=True, exist_ok=True)
    if any(before.count(sign) > settings.render(found).count(sign) for sign in ("//", "/*", "#")):
        with replacing(backup := file.with_name(f"{file.name}.before-foresign")) as copy:
            copy.write(before)
        say(f"Its comments cannot be kept, so the file as it was is now {backup}.")
    if after or file.is_symlink():
        with replacing(file) as text:
            text.write(after or settings.render(wanted))
        file.chmod(mode)
    else:
        file.unlink()
    for line in difflib.unified_diff(
        settings.render(found).splitlines() if found else [], after.splitlines(), str(file), str(file), lineterm="", n=1
    ):
        say(visible(line))
