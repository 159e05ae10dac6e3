"""foresign snapshots"""

from dataclasses import asdict
from typing import Annotated

import typer

from foresign.approvals.operator import operator_name
from foresign.cli.log_access import opened
from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from foresign.cli.output import print_json, print_table, say, warn
from foresign.config import load_config
from foresign.model.text import plural
from foresign.model.times import when
from foresign.store.snapshots import Snapshot, SnapshotError, Snapshots


def list_snapshots(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    snapshots, found = Snapshots(load_config(config_file, needs=())), []
    for snapshot_id in snapshots.ids():
        try:
            found.append(snapshots.read(snapshot_id))
        except SnapshotError as error:
            warn(f"warning: {error}")
    if as_json:
        print_json([asdict(snapshot) for snapshot in found])
    elif not found:
        say("There is no snapshot.")
    else:
        rows = [
            (snapshot.id, when(snapshot.time), snapshot.reason, ", ".join(file.path for file in snapshot.files))
            for snapshot in found
        ]
        print_table(("ID", "TIME (UTC)", "TAKEN BEFORE", "FILES"), rows)


def restore(
    snapshot_id: Annotated[str, typer.Argument(metavar="ID")],
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    with opened(config_file) as (config, log):
        operator = operator_name(log.database, config)

        def record(restored: Snapshot, replaced: Snapshot) -> None:
            fields = {"event": "restore", "snapshot": restored.id, "undoes": restored.call, "replaced": replaced.id}
            log.write(lambda transaction: transaction.append("snapshot", {**fields, "operator": operator}))

        replaced = Snapshots(config).restore(snapshot_id, record)
    if as_json:
        print_json({"restored": snapshot_id, "replaced": replaced.id})
        return
    for file in replaced.files:
        say(f"Restored {file.path}")
    say(f"To undo this, run: foresign snapshots restore {replaced.id}")


def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID...")], config_file: ConfigOption = DEFAULT_CONFIG
) -> None:
    with opened(config_file) as (config, log):
        snapshots, chosen = Snapshots(config), sorted(set(ids))
        for missing in set(chosen).difference(snapshots.ids()):
            raise snapshots.unknown(missing)
        fields = {"event": "delete", "snapshots": chosen, "operator": operator_name(log.database, config)}
        log.write(lambda transaction: transaction.append("snapshot", fields))
        snapshots.delete(chosen)
    say(f"Deleted {plural(len(chosen), 'snapshot')}.")
