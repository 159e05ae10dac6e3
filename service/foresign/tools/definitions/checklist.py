"""The checklist tools as agents see them."""

from foresign.model.capability import Capability
from foresign.model.text import JsonObject
from foresign.tools.definitions.schemas import closed_object, tool_definition

STATUSES = ("pending", "in_progress", "waiting", "completed", "blocked", "skipped")
MAX_ITEMS = 100


def _text(description: str, limit: int = 2000) -> JsonObject:
    return {"type": "string", "pattern": r"\S", "maxLength": limit, "description": description}


UUID = {"type": "string", "pattern": "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"}
TARGET = {
    **closed_object({"id": {"type": "string"}, "position": {"type": "integer", "minimum": 1}}),
    "type": ["object", "string", "integer"],
    "minProperties": 1,
    "maxProperties": 1,
    "description": 'An item, as {"id": "item-2"} or {"position": 2}. Positions start at 1.',
}
ITEM_FIELDS = {
    "label": _text("What is to be done.", 300),
    "completionCriteria": _text("How you will know that it is done."),
    "status": {"type": "string", "enum": list(STATUSES)},
    "waitReason": _text("Required with the status waiting. Use waiting_for_user before you ask the user.", 300),
    "rationale": _text("Why this item is needed."),
    "evidence": {
        "type": ["string", "array"],
        "maxLength": 8000,
        "items": {"type": "string", "maxLength": 2000},
        "maxItems": 50,
        "description": "What shows that it is done, with any limits and assumptions.",
    },
    "outcome": closed_object(
        {
            "status": _text("How far the criteria were met: satisfied, partial or unsuccessful.", 64),
            "summary": _text("What came of it."),
        },
        ["status"],
    ),
    "followUpOf": {**TARGET, "description": "The earlier item that this one follows up."},
}
ITEM = closed_object(ITEM_FIELDS, ["label", "completionCriteria"])
ITEMS = {"type": "array", "items": ITEM, "minItems": 1, "maxItems": MAX_ITEMS}


def _tool(name: str, description: str, *required: str, **properties: JsonObject) -> Capability:
    conversation = {**UUID, "description": "A UUID. Leave it out for this conversation; never send a placeholder."}
    definition = tool_definition(name, description, {**properties, "conversationId": conversation}, required)
    is_read_only = name == "get_active_plan"
    definition["annotations"] = {"readOnlyHint": is_read_only, "destructiveHint": False, "openWorldHint": False}
    return Capability("checklist", name, definition, frozenset({"checklist"}))


CHECKLIST_CAPABILITIES = [
    _tool(
        "create_plan",
        "Start a checklist that the user can follow, for substantial work of several steps that they have asked for."
        " Do not make one for greetings, tests of the connection, simple answers, advice, or research whose purpose is"
        " to decide what to do: settle that with the user first. If a checklist is already active, it is returned"
        " unchanged with reusedExisting=true; continue it with the other checklist tools. Replace it only when it is"
        " obsolete, with replaceExisting, supersedesPlanId and replacementReason together. A checklist runs nothing"
        " and grants no access, so go on to do the work with the other tools.",
        "title",
        "items",
        title=_text("The work, in a few words.", 300),
        kind=_text("The sort of work, such as research or migration.", 100),
        items=ITEMS,
        replaceExisting={"type": "boolean", "description": "Cancel the active checklist in favour of this one."},
        supersedesPlanId={**UUID, "description": "The active checklist's id, from get_active_plan."},
        replacementReason=_text("Why the active checklist is cancelled rather than updated."),
    ),
    _tool("get_active_plan", "Return this conversation's active checklist, or null."),
    _tool(
        "update_plan_item",
        "Change one item. Items advance in order, one at a time: complete or skip an item before you start the next."
        " A partial outcome needs no new item; put its limits in `evidence` and go on.",
        "target",
        "patch",
        target=TARGET,
        patch={**closed_object(ITEM_FIELDS), "minProperties": 1},
    ),
    _tool(
        "add_plan_item",
        "Add an item for new work that no later item covers. It goes at the end, or behind `after`.",
        "item",
        item=ITEM,
        after=TARGET,
    ),
    _tool(
        "replace_plan_items",
        "Replace the items that are not yet completed or skipped. Finished items stay.",
        "items",
        items=ITEMS,
    ),
    _tool(
        "complete_plan",
        "Close the active checklist, once every item is completed or skipped.",
        summary=_text("What came of the work."),
    ),
]
