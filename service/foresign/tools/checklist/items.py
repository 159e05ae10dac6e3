"""The rules for a checklist's items. Each function changes a plan in memory, or raises with what to do instead."""

from typing import Any

from foresign.errors import HandlerError
from foresign.model.text import JsonObject, shorten
from foresign.tools.definitions.checklist import MAX_ITEMS

FINISHED = ("completed", "skipped")


def find(plan: JsonObject, target: Any) -> JsonObject:
    wanted = next(iter(target.values())) if isinstance(target, dict) else target
    items: list[JsonObject] = plan["items"]
    for position, item in enumerate(items, 1):
        if wanted in (item["id"], position):
            return item
    known = ", ".join(item["id"] for item in items) or "none yet"
    raise HandlerError(f"there is no item {shorten(repr(wanted), 70)}", advice=f"the items, in order, are: {known}")


def insert(plan: JsonObject, fields: JsonObject, after: Any = None) -> None:
    index = len(plan["items"]) if after is None else plan["items"].index(find(plan, after)) + 1
    plan["itemsCreated"] += 1  # so that a removed item's id never comes to mean another
    item = {"id": f"item-{plan['itemsCreated']}", "status": "pending"}
    _apply(plan, item, fields)
    plan["items"].insert(index, item)


def patch(plan: JsonObject, target: Any, fields: JsonObject) -> None:
    item = find(plan, target)
    if item["status"] in FINISHED and fields.get("status", item["status"]) != item["status"]:
        raise HandlerError(f"{item['id']} is already {item['status']}", advice="add a follow-up item for new work")
    _apply(plan, item, fields)


def replace_unfinished(plan: JsonObject, items: list[JsonObject]) -> None:
    plan["items"] = [item for item in plan["items"] if item["status"] in FINISHED]
    for item in plan["items"]:
        if not any(item.get("followUpOf") == other["id"] for other in plan["items"]):
            item.pop("followUpOf", None)
    for fields in items:
        insert(plan, fields)


def _apply(plan: JsonObject, item: JsonObject, fields: JsonObject) -> None:
    item.update(fields)
    if "followUpOf" in fields:
        item["followUpOf"] = find(plan, fields["followUpOf"])["id"]
    if item["status"] == "waiting" and "waitReason" not in item:
        raise HandlerError("a waiting item needs a waitReason, such as waiting_for_user")
    if item["status"] != "waiting" and item.pop("waitReason", None) and "waitReason" in fields:
        raise HandlerError("a waitReason goes only with the status waiting")


def settle_order(plan: JsonObject) -> None:
    """Number the items, and check that only the first unfinished one is under way."""
    if len(plan["items"]) > MAX_ITEMS:
        raise HandlerError(f"a checklist holds at most {MAX_ITEMS} items")
    current = None
    earlier = set()
    for position, item in enumerate(plan["items"], 1):
        item["position"] = position
        if current and item["status"] not in ("pending", "skipped"):
            raise HandlerError(
                f"{item['id']} cannot be {item['status']} while {current['id']}, before it, is {current['status']}",
                advice=f"items advance in order, so complete or skip {current['id']} first",
            )
        if "followUpOf" in item and item["followUpOf"] not in earlier:
            raise HandlerError(f"{item['id']} can follow up only an item that comes before it")
        if current is None and item["status"] not in FINISHED:
            current = item
        earlier.add(item["id"])


def require_finished(plan: JsonObject) -> None:
    if unfinished := [f"{item['id']} is {item['status']}" for item in plan["items"] if item["status"] not in FINISHED]:
        raise HandlerError(", ".join(unfinished), advice="complete or skip every item first")
