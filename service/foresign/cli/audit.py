"""foresign audit"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    LimitOption,
    check_output,
    group,
    opened,
    print_json,
    print_table,
    say,
)
from foresign.errors import CheckFailedError, FileError, ForesignError
from foresign.model.text import plural

if TYPE_CHECKING:
    from foresign.store.records import Entry

app = group("Read, export and verify the signed log.")


@app.command()
def key(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Print the public key that verifies the log."""
    with opened(config_file) as (_, log):
        print_json({"key": str(log.key.verifier)}) if as_json else print(log.key.verifier)


@app.command()
def checkpoint(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Print the newest signed checkpoint. Keep it elsewhere, and `verify --since` can rule out a rollback."""
    from foresign.store.records import newest_checkpoint

    with opened(config_file) as (_, log), log.database.reading() as connection:
        note = newest_checkpoint(connection)
    print_json({"note": note}) if as_json else print(note, end="")


@app.command()
def tail(
    limit: LimitOption = 20,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show the newest records."""
    from foresign.store.records import newest

    with opened(config_file) as (_, log), log.database.reading() as connection:
        entries = newest(connection, limit=limit)
    if as_json:
        print_json([entry.as_json() for entry in entries])
    else:
        print_table(("#", "TIME (UTC)", "TYPE", "PRINCIPAL", "CAPABILITY", "WHAT"), map(_row, entries))


def _row(entry: "Entry") -> tuple[object, ...]:
    body = entry.body
    time = body["time"][:19].replace("T", " ")
    return entry.index, time, body["type"], body.get("principal", ""), body.get("capability", ""), entry.summary


@app.command()
def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Overwritten if it exists.")],
    file_format: Annotated[str, typer.Option("--format", help="jsonl")] = "jsonl",
    config_file: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Write the whole log to a file that anyone can verify."""
    from foresign.evidence.export import export_lines
    from foresign.files import replacing

    if file_format != "jsonl":
        raise ForesignError(f"there is no format {file_format!r}", advice="use jsonl")
    with opened(config_file) as (config, log):
        check_output(output, config)
        with log.database.reading() as connection, replacing(output) as file:
            file.writelines(export_lines(connection))


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(help="An export in the jsonl format.")],
    key: Annotated[str, typer.Option(help="What `foresign audit key` printed, or a file that holds it.")],
    since: Annotated[Path | None, typer.Option(metavar="FILE", help="An earlier checkpoint to extend.")] = None,
    _config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Check an export against a public key. It needs no configuration, database or network."""
    from foresign.files import read_text
    from foresign_audit.errors import VerificationError
    from foresign_audit.note import VerifierKey
    from foresign_audit.verify import verify_export

    try:
        verifier = VerifierKey.parse(read_text(Path(key)) if os.path.isfile(key) else key)
    except VerificationError as error:
        raise ForesignError(f"--key: {error}") from None
    earlier = read_text(since).strip() + "\n" if since else None
    try:
        with file.open("rb") as lines:
            verified = verify_export(lines, verifier, earlier)
    except OSError as error:
        raise FileError(file, f"cannot be read ({error.strerror})") from None
    except VerificationError as error:
        if as_json:
            print_json({"ok": False, "error": str(error)})
        raise CheckFailedError(f"verification failed: {error}") from None
    if as_json:
        print_json({"ok": True, "records": verified.checkpoint.size, "origin": verified.checkpoint.origin})
        return
    say(f"Verified: {plural(verified.checkpoint.size, 'record')} of {verified.checkpoint.origin}.")
    if verified.extends:
        say(f"The log extends the earlier checkpoint of {plural(verified.extends.size, 'record')}.")
    else:
        say("A rollback to an earlier state cannot be ruled out: pass --since with a checkpoint kept elsewhere.")
