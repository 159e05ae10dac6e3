"""Deciding with Rego: ask OPA, and accept only an answer from the agreed pack."""

from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from copy import copy
from typing import Any

from cachetools import LRUCache

from foresign.config import PolicyConfig
from foresign.errors import EngineDownError, EngineError, RegoError
from foresign.facts.facts_file import FactsFile
from foresign.facts.gather import FROM_HISTORY, needs_of
from foresign.facts.policy_input import Needs, PolicyInput
from foresign.model.decision import Effect
from foresign.model.text import JsonObject, is_large, shorten, to_json
from foresign.policy.rego.answers import read_matches
from foresign.policy.rego.binary import find_opa
from foresign.policy.rego.child import OpaChild, OpaOnDemand
from foresign.policy.rego.modules import Modules
from foresign.policy.rego.remote import RemoteOpa
from foresign.policy.rego.syntax import references_in
from foresign.policy.rules import Match, Outlook

VARYING = ("arguments", "facts", "history", "time")
# Some of the built-ins under these names read the clock or draw at random.
UNSTEADY_BUILT_INS = ("time", "rand", "uuid", "io", "crypto")
MAX_REMEMBERED, MAX_REMEMBERED_LENGTH = 1024, 2048


class RegoEngine:
    language = "rego"

    def __init__(self, modules: Modules, facts: FactsFile, opa: OpaChild | RemoteOpa) -> None:
        self.use_data(facts.data)
        self._detectors = facts.all_detectors
        self.modules = modules
        self.rules = modules.rules
        self._is_shared = isinstance(opa, RemoteOpa)
        # A shared OPA may hold other modules and data, which can read any part and change at any time.
        reaches_out = self._is_shared and modules.paths_into("data")
        references = [()] if reaches_out else modules.paths_into("input")
        self.may_need = needs_of(references)
        named = {path[:1] for path in references}
        self._unread = {
            part for part in (*VARYING, "principal", "data") if not (self._is_shared or named & {(), (part,)})
        }
        self.opa = opa
        self._paths_read = sorted(set(references))
        self._remembers = isinstance(opa, OpaOnDemand) and not any(map(modules.paths_into, UNSTEADY_BUILT_INS))

    @classmethod
    async def start(
        cls, modules: Modules, facts: FactsFile, config: PolicyConfig, *, is_layer: bool = False
    ) -> "RegoEngine":
        """A layer gets an OPA of its own even with `opa_url`, as the modules in one OPA can extend each other."""
        opa: OpaChild | RemoteOpa
        if is_layer:
            opa = OpaOnDemand(find_opa(config.opa_binary), modules, config.timeout)
        elif config.opa_url:
            opa = RemoteOpa(config.opa_url, config.opa_token, modules, config.timeout)
        else:
            opa = OpaChild(find_opa(config.opa_binary), modules, config.timeout)
        try:
            await opa.start()
        except BaseException:
            await opa.close()
            raise
        return cls(modules, facts, opa)

    async def matches(self, policy_input: PolicyInput) -> list[Match]:
        """A layer is not asked again about a call that is the same in all that it reads, as each costs a request."""
        document = policy_input.as_document(self._data)
        if not self._remembers:
            return await self._matches(document)
        read = [_at(document, path) for path in self._paths_read if path[:1] != ("data",)]
        if is_large(read) or len(key := to_json(read)) > MAX_REMEMBERED_LENGTH:
            return await self._matches(document)
        if (found := self._remembered.get(key)) is None:
            found = self._remembered[key] = await self._matches(document)
        return found

    async def _matches(self, document: JsonObject) -> list[Match]:
        try:
            answer = await self._answer({part: value for part, value in document.items() if part not in self._unread})
        except RegoError as error:
            error.rules = tuple(sorted({rule for place in error.places for rule in self.modules.rules_at(*place)}))
            raise
        found: list[Match] = []
        for kind in self.modules.kinds:
            found += read_matches(kind, answer.get(kind), self.modules.literals)
        try:
            self._detectors.check(kind for match in found for kind in match.classes)
        except ValueError as error:
            raise EngineError(f"`redact`: {shorten(str(error))}") from None
        return found

    async def outlook(self, policy_input: PolicyInput) -> Outlook:
        async def conditions(effect: Effect, form: str) -> list[Any]:
            residue = await self._partially_evaluate(policy_input, f"data.foresign.{effect}{form}")
            return list(residue.get("queries", []))

        allow, deny = ("[_]" if effect in self.modules.sets else " = true" for effect in (Effect.ALLOW, Effect.DENY))
        allows = await conditions(Effect.ALLOW, allow)
        if not allows and allow != "[_]":
            with suppress(EngineError):  # a whole set may be assigned to it; a boolean cannot be indexed
                allows = await conditions(Effect.ALLOW, "[_]")
        return Outlook(bool(allows), always_denies=any(map(_is_unconditional, await conditions(Effect.DENY, deny))))

    async def needs(self, policy_input: PolicyInput) -> Needs:
        if self._is_shared or not self.may_need & FROM_HISTORY:
            return self.may_need
        forms = {kind: "[_]" if kind in self.modules.sets else " = value" for kind in self.modules.kinds}
        queries = [f"data.foresign.{kind}{form}" for kind, form in forms.items()]
        try:
            residues = [await self._partially_evaluate(policy_input, query) for query in queries]
        except EngineError:
            return self.may_need
        left = {path for path, _ in references_in(residues)}
        if any(path[0] == "data" and path[:2] != ("data", "partial") for path in left):
            return self.may_need  # OPA has left a rule unopened, and it could read anything
        return self.may_need & needs_of(path[1:] for path in left if path[0] == "input")

    async def _partially_evaluate(self, policy_input: PolicyInput, query: str) -> JsonObject:
        """What is left of a query once the caller and the capability are known."""
        known = {part: value for part, value in policy_input.as_document(self._data).items() if part not in VARYING}
        if self._is_shared:
            await self._answer(known)  # which loads the pack again, if OPA has forgotten it
        elif isinstance(self.opa, OpaOnDemand):
            await self.opa.wake()
        question = {"query": query, "input": known, "unknowns": [f"input.{part}" for part in VARYING]}
        residue: JsonObject = (await self.opa.client.exchange("POST", "compile", question)).get("result", {})
        return residue

    async def _answer(self, document: JsonObject) -> JsonObject:
        answer = await self.opa.answer(document)
        if answer is None or answer.get("digest") != self.modules.source.digest:
            raise EngineDownError("OPA does not hold the pack that is in force: its digest differs")
        return answer

    def seeing(self, data: JsonObject) -> "RegoEngine":
        other = copy(self)
        other.use_data(data)
        return other

    def use_data(self, data: JsonObject) -> None:
        self._data = data
        self._remembered: LRUCache[str, list[Match]] = LRUCache(MAX_REMEMBERED)

    async def is_healthy(self) -> bool:
        return await self.opa.is_healthy()

    def handing_over(self) -> AbstractAsyncContextManager[object]:
        return self.opa.handing_over() if isinstance(self.opa, RemoteOpa) else nullcontext()

    async def close(self) -> None:
        await self.opa.close()


def _at(value: Any, path: tuple[str, ...]) -> list[Any]:
    """The value that the path leads to, or nothing."""
    if not path:
        return [value]
    return _at(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else []


def _is_unconditional(conditions: list[Any]) -> bool:
    """Nothing is left to check but naming the set's member, which OPA writes as `$0 = <constant>`."""
    match conditions:
        case []:
            return True
        case [{"terms": [{"value": [{"value": "eq"}]}, {"type": "var"}, member], **rest}] if not rest.get("negated"):
            return '"type":"var"' not in to_json(member)
    return False
