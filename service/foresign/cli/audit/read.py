"""foresign audit key, checkpoint and tail"""

from typing import TYPE_CHECKING

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    LimitOption,
    opened,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from foresign.store.records import Entry


def key(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Print the public key that verifies the log."""
    with opened(config_file) as (_, log):
        print_json({"key": str(log.key.verifier)}) if as_json else print(log.key.verifier)


def checkpoint(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Print the newest signed checkpoint. Keep it elsewhere, and `verify --since` can rule out a rollback."""
    from foresign.store.records import newest_checkpoint

    with opened(config_file) as (_, log), log.database.reading() as connection:
        note = newest_checkpoint(connection)
    print_json({"note": note}) if as_json else print(note, end="")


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
