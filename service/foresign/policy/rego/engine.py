"""Deciding with Rego: ask OPA, and accept only an answer from the agreed pack."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from foresign.config import PolicyConfig
from foresign.errors import EngineDownError, EngineError
from foresign.model.decision import Effect
from foresign.model.text import JsonObject, to_json
from foresign.policy.document import FROM_HISTORY, Document, Needs, needs_of
from foresign.policy.rego.answers import read_matches
from foresign.policy.rego.binary import find_opa
from foresign.policy.rego.child import OpaChild
from foresign.policy.rego.modules import Modules
from foresign.policy.rego.remote import RemoteOpa
from foresign.policy.rego.syntax import references_in
from foresign.policy.rules import Match, Outlook
from foresign.policy.source import PackSource

VARYING = ("arguments", "facts", "history", "time")


class RegoEngine:
    language = "rego"

    def __init__(self, modules: Modules, opa: OpaChild | RemoteOpa) -> None:
        self.modules = modules
        self.rules = modules.rules
        self.may_need = needs_of(modules.references)
        named = {path[:1] for path in modules.references}
        self._unread = (
            set() if () in named else {part for part in (*VARYING, "principal", "data") if (part,) not in named}
        )
        self.opa = opa

    @classmethod
    async def start(cls, source: PackSource, config: PolicyConfig) -> "RegoEngine":
        modules = Modules.of(source)
        opa: OpaChild | RemoteOpa
        if config.opa_url:
            opa = RemoteOpa(config.opa_url, config.opa_token, modules, config.timeout)
        else:
            opa = OpaChild(find_opa(config.opa_binary), modules, config.timeout)
        try:
            await opa.start()
        except BaseException:
            await opa.close()
            raise
        return cls(modules, opa)

    async def matches(self, document: Document) -> list[Match]:
        answer = await self._answer({part: it for part, it in document.as_json().items() if part not in self._unread})
        return [match for effect in Effect for match in read_matches(effect, answer.get(effect), self.modules.literals)]

    async def outlook(self, document: Document) -> Outlook:
        allows, denies = [it.get("queries", []) for it in await self._residues(document, [Effect.ALLOW, Effect.DENY])]
        return Outlook(may_allow=bool(allows), always_denies=any(map(_is_unconditional, denies)))

    async def needs(self, document: Document) -> Needs:
        if not self.may_need & FROM_HISTORY:
            return self.may_need
        try:
            left = {path for path, _ in references_in(await self._residues(document, list(Effect)))}
        except EngineError:
            return self.may_need
        if any(path[0] == "data" and path[:2] != ("data", "partial") for path in left):
            return self.may_need  # OPA has left a rule unopened, and it could read anything
        return self.may_need & needs_of(path[1:] for path in left if path[0] == "input")

    async def _residues(self, document: Document, effects: list[Effect]) -> list[JsonObject]:
        """OPA's partial evaluation: what is left of each effect once the caller and the capability are known."""
        known = {part: value for part, value in document.as_json().items() if part not in VARYING}
        if isinstance(self.opa, RemoteOpa):
            await self._answer(known)  # which loads the pack again, if OPA has forgotten it
        residues = []
        for effect in effects:
            query = f"data.foresign.{effect}" + ("[_]" if effect in self.modules.sets else " = true")
            question = {"query": query, "input": known, "unknowns": [f"input.{part}" for part in VARYING]}
            residues.append((await self.opa.client.exchange("POST", "compile", question)).get("result", {}))
        return residues

    async def _answer(self, document: JsonObject) -> JsonObject:
        answer = await self.opa.answer(document)
        if answer is None or answer.get("digest") != self.modules.source.digest:
            raise EngineDownError("OPA does not hold the pack that is in force: its digest differs")
        return answer

    async def is_healthy(self) -> bool:
        try:
            return await self.opa.client.is_healthy()
        except EngineError:
            return False

    def handing_over(self) -> AbstractAsyncContextManager[object]:
        return self.opa.handing_over() if isinstance(self.opa, RemoteOpa) else nullcontext()

    async def close(self) -> None:
        await self.opa.close()


def _is_unconditional(conditions: list[Any]) -> bool:
    """Nothing is left to check but naming the set's member, which OPA writes as `$0 = <constant>`."""
    match conditions:
        case []:
            return True
        case [{"terms": [{"value": [{"value": "eq"}]}, {"type": "var"}, member], **rest}] if not rest.get("negated"):
            return '"type":"var"' not in to_json(member)
    return False
