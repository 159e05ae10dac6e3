"""The checklist capabilities. Each is one transaction, so a refused change leaves nothing behind."""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import replace

from foresign.errors import HandlerError, StoreError
from foresign.model.call import Call, Channel, data_result
from foresign.model.text import JsonObject
from foresign.model.times import stamp
from foresign.store import checklists
from foresign.store.log import Transaction
from foresign.store.store import Store
from foresign.tools.binding import Binding
from foresign.tools.checklist import items
from foresign.tools.definitions.checklist import CHECKLIST_CAPABILITIES

Mask = Callable[[JsonObject], JsonObject]
"""Takes out what may not be stored."""


class Checklists:
    def __init__(self, store: Store, mask: Mask) -> None:
        self._store = store
        self._mask = mask

    def bindings(self) -> list[Binding]:
        return [Binding(capability, self._handle) for capability in CHECKLIST_CAPABILITIES]

    async def _handle(self, call: Call, _channel: Channel) -> JsonObject:
        call = replace(call, arguments=await asyncio.to_thread(self._mask, call.arguments))
        try:
            return data_result(await self._store.write(lambda transaction: _Conversation(transaction, call).answer()))
        except StoreError:
            raise HandlerError("the checklist could not be saved", advice="try again later") from None


class _Conversation:
    def __init__(self, transaction: Transaction, call: Call) -> None:
        self._transaction = transaction
        self._call = call
        self._principal = call.caller.principal.id
        self._id = call.arguments.get("conversationId", str(uuid.uuid5(uuid.NAMESPACE_URL, call.caller.scope))).lower()

    def answer(self) -> JsonObject:
        tool, given = self._call.capability.partition(".")[2], self._call.arguments
        plan = checklists.active(self._transaction.connection, self._principal, self._id)
        if tool == "get_active_plan":
            return {"plan": plan}
        if tool == "create_plan":
            return self._create(plan, given)
        if plan is None:
            raise HandlerError("this conversation has no active plan", advice="start one with create_plan")
        match tool:
            case "update_plan_item":
                items.patch(plan, given["target"], given["patch"])
            case "add_plan_item":
                items.insert(plan, given["item"], given.get("after"))
            case "replace_plan_items":
                items.replace_unfinished(plan, given["items"])
            case "complete_plan":
                items.require_finished(plan)
                plan.update(status="completed", summary=given.get("summary"))
        return {"plan": self._save(plan)}

    def _create(self, active: JsonObject | None, given: JsonObject) -> JsonObject:
        if given.get("replaceExisting"):
            _check_replacement(active, given)
        elif active:
            return {"plan": active, "reusedExisting": True}
        plan = {
            "id": str(uuid.uuid4()),
            "conversationId": self._id,
            "title": given["title"],
            "kind": given.get("kind"),
            "status": "active",
            "items": [],
            "itemsCreated": 0,
            "supersedesPlanId": active and active["id"],
            "createdAt": stamp(self._transaction.now),
        }
        items.replace_unfinished(plan, given["items"])
        if active:
            reason = given["replacementReason"]
            self._save({**active, "status": "cancelled", "supersededBy": plan["id"], "replacementReason": reason})
        return {"plan": self._save(plan), "reusedExisting": False}

    def _save(self, plan: JsonObject) -> JsonObject:
        items.settle_order(plan)
        plan["updatedAt"] = stamp(self._transaction.now)
        checklists.save(self._transaction.connection, self._principal, plan)
        return plan


def _check_replacement(active: JsonObject | None, given: JsonObject) -> None:
    if active is None:
        raise HandlerError("there is no active plan to replace", advice="call create_plan without replaceExisting")
    if given.get("supersedesPlanId", "").lower() != active["id"]:
        raise HandlerError("supersedesPlanId must be the active plan's id", advice="get it from get_active_plan")
    if "replacementReason" not in given:
        raise HandlerError("replaceExisting needs a replacementReason that says why the active plan is obsolete")
