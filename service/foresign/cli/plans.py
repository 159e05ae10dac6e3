"""foresign plans"""

from typing import Annotated

import typer

from foresign.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    LimitOption,
    print_fields,
    print_json,
    print_table,
    say,
)
from foresign.cli.log_access import indexed, opened
from foresign.evidence.search.plan_overview import ITEM_DETAILS, by_id, recent
from foresign.model.text import shorten, to_json, visible


def list_plans(
    limit: LimitOption = 50,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    with opened(config_file) as (_, log), indexed(log) as connection:
        plans = recent(connection, limit)
    if as_json:
        print_json(plans)
    elif not plans:
        say("No agent has made a plan or a checklist yet.")
    else:
        rows = [
            (
                it["id"],
                it["type"],
                it["status"],
                it["progress"],
                it["principal"],
                shorten(it["title"], 60),
            )
            for it in plans
        ]
        print_table(("ID", "TYPE", "STATUS", "STEPS", "PRINCIPAL", "TITLE"), rows)


def show(
    plan_id: Annotated[str, typer.Argument(metavar="ID")],
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    with opened(config_file) as (_, log), indexed(log) as connection:
        plan = by_id(connection, plan_id)
    if as_json:
        print_json(plan)
        return
    fields = {
        "Title": "title",
        "Status": "status",
        "Steps": "progress",
        "Principal": "principal",
        "Replaced because": "replacementReason",
    }
    print_fields({label: plan[key] for label, key in fields.items() if plan.get(key)})
    for position, item in enumerate(plan["items"], 1):
        say(f"\n{position}. [{item['status']}] {visible(item['label'])}")
        told = item | plan["calls"].get(item["id"], {})
        for key, label in {"reason": "Because", **ITEM_DETAILS, "record": "Record"}.items():
            if value := told.get(key):
                say(f"   {label}: {visible(value if isinstance(value, str) else to_json(value))}")
