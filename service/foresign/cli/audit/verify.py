"""foresign audit verify and verifier"""

from pathlib import Path
from typing import Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    OutputOption,
    check_output,
    print_json,
    progress,
    say,
)
from foresign.errors import CheckFailedError, FileError, ForesignError


def verify(
    file: Annotated[Path, typer.Argument(help="An export in the jsonl format, or a receipt.")],
    key: Annotated[str, typer.Option(help="What `foresign audit key` printed, or a file that holds it.")],
    since: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier checkpoint, or a folder of them.")
    ] = None,
    _config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Check an export against a public key. It needs no configuration, database or network."""
    from foresign_audit.errors import VerificationError
    from foresign_audit.files import read_checkpoints, read_key, verify_file

    try:
        pinned = read_key(key)
    except VerificationError as error:
        raise ForesignError(f"--key: {error}") from None
    try:
        with progress("Verifying") as advance:
            verified = verify_file(file, pinned, read_checkpoints(since), advance)
    except OSError as error:
        raise FileError(error.filename, f"cannot be read ({error.strerror})") from None
    except VerificationError as error:
        if as_json:
            print_json({"ok": False, "error": str(error)})
        raise CheckFailedError(f"verification failed: {error}") from None
    if as_json:
        print_json(verified.as_json())
    else:
        say(str(verified))
        if verified.key != pinned:
            say(f"The key that you gave has vouched for the log's present key, {verified.key}")


def verifier(output: OutputOption = Path("-"), config_file: ConfigOption = DEFAULT_CONFIG) -> None:
    """Write the verifier as one Python file, which needs only the `cryptography` package."""
    from foresign.config import load_config
    from foresign.evidence.single_file import verifier_source

    if config_file.exists():
        check_output(output, load_config(config_file, needs=()))
    if str(output) == "-":
        print(verifier_source(), end="")
    else:
        output.write_text(verifier_source(), encoding="utf-8")
