"""Records as OCSF 1.8 API Activity events."""

from collections.abc import Iterator
from datetime import datetime

from foresign import __version__
from foresign.evidence.order import Order, Progress
from foresign.model.text import JsonObject, to_json
from foresign.store.records import Entry, Snapshot

API_ACTIVITY, APPLICATION_ACTIVITY, OTHER = 6003, 6, 99
PRODUCT = {"name": "Foresign", "vendor_name": "Foresign", "version": __version__}
PROFILES = ["security_control", "ai_operation"]
# The action, the disposition and the severity, each as OCSF numbers and names it.
VERDICTS = {
    "allowed": ((1, "Allowed"), (1, "Allowed"), (1, "Informational")),
    "approved": ((1, "Allowed"), (8, "Approved"), (1, "Informational")),
    "held": ((2, "Denied"), (14, "Delayed"), (2, "Low")),
    "rejected": ((2, "Denied"), (25, "Rejected"), (2, "Low")),
    "denied": ((2, "Denied"), (2, "Blocked"), (3, "Medium")),
    "noted": ((3, "Observed"), (17, "Logged"), (1, "Informational")),
}
STATUSES = {"ok": (1, "Success"), "error": (2, "Failure"), "unknown": (0, "Unknown")}


def lines(snapshot: Snapshot, order: Order, on_progress: Progress, start: int = 0) -> Iterator[str]:
    for entry in order.entries(snapshot.connection, snapshot.checkpoint.size, on_progress, start):
        yield to_json(event_for(entry, snapshot.checkpoint.origin)) + "\n"


def event_for(entry: Entry, origin: str) -> JsonObject:
    body, details, uid = entry.body, entry.details, f"{origin}/{entry.index}"
    actor = (
        body.get("voter")
        or body.get("operator")
        or body.get("principal")
        or (body["type"] == "console" and body["name"])
    )
    operation = body.get("capability") or f"foresign.{body['type']}"
    event: JsonObject = {
        "category_uid": APPLICATION_ACTIVITY,
        "class_uid": API_ACTIVITY,
        "activity_id": OTHER,
        "activity_name": body["type"],
        "type_uid": API_ACTIVITY * 100 + OTHER,
        "time": int(datetime.fromisoformat(body["time"]).timestamp() * 1000),
        "message": details.get("reason") or entry.summary,
        "metadata": {
            "version": "1.8.0",
            "product": PRODUCT,
            "profiles": PROFILES,
            "log_name": origin,
            "uid": uid,
            "sequence": entry.index,
        },
        "actor": {"user": {"uid": actor, "name": actor}} if actor else {"app_name": "Foresign"},
        "src_endpoint": {"name": actor or "foresign"},
        "api": {
            "operation": operation,
            "service": {"name": operation.partition(".")[0]},
            "request": {"uid": body.get("call", uid)},
        },
        "unmapped": {name: value for name, value in body.items() if name != "commitments"},
    }
    for name, (number, caption) in zip(("action", "disposition", "severity"), VERDICTS[_verdict(body)], strict=True):
        event |= {f"{name}_id": number, name: caption}
    if "call" in body:
        event["metadata"]["correlation_uid"] = body["call"]
        event["message_context"] = {"application": {"name": body["principal"]}, "uid": body["call"]}
    if "policy" in body:
        event["policy"] = {"uid": body["policy"], "name": ", ".join(body.get("rules", ())) or "pack"}
    if body["type"] == "outcome":
        event["status_id"], event["status"] = STATUSES[body["status"]]
    if "arguments" in details:
        event["api"]["request"]["data"] = details["arguments"]
    if "result" in details:
        event["api"]["response"] = {"data": details["result"]}
    return event


def _verdict(body: JsonObject) -> str:
    match body:
        case {"dry_run": True} | {"stored_result": True}:
            return "noted"
        case {"vote": "reject"} | {"cause": "rejected"}:
            return "rejected"
        case {"decision": "deny"} | {"type": "refusal"}:
            return "denied"
        case {"decision": "require_approval"}:
            return "approved" if body["dispatched"] else "held"
    return "allowed" if body["type"] == "decision" else "noted"
