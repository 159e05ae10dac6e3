"""An OPA that somebody else runs, at `opa_url`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
from opa_client.errors import RegoParseError

from foresign.errors import EngineDownError, EngineError, FileError, ForesignError
from foresign.model.text import JsonObject
from foresign.policy.rego.client import OpaClient
from foresign.policy.rego.compiler import explain
from foresign.policy.rego.modules import GATE_FILE, Modules

PREFIX = "foresign/"
UPLOAD_SECONDS = 30


class RemoteOpa:
    def __init__(self, url: str, token: str | None, modules: Modules, timeout: float) -> None:
        self.client = OpaClient(url, token=token, timeout=timeout)
        self._uploader = OpaClient(url, token=token, timeout=UPLOAD_SECONDS)
        self._modules = modules
        self._uploading = asyncio.Lock()
        self._retired = False

    async def start(self) -> None:
        self._modules.require_a_decision()
        try:
            await self._upload()
        except EngineError as error:
            raise ForesignError(f"policy.opa_url: {error}") from None

    async def answer(self, document: JsonObject) -> JsonObject | None:
        answer = await self.client.answer(document)
        if answer is not None and (answer.get("digest") == self._modules.source.digest or not self._uploading.locked()):
            return answer
        try:
            await self._upload()  # OPA was restarted, and forgot the pack
        except FileError as error:
            raise EngineError(f"OPA no longer accepts the pack: {error.problem}") from None
        return await self.client.answer(document)

    async def is_healthy(self) -> bool:
        return await self.client.is_healthy()

    @asynccontextmanager
    async def handing_over(self) -> AsyncIterator[None]:
        """Both packs use one OPA. Calls wait here, and this pack comes back only if the next one fails."""
        async with self._uploading:
            yield
            self._retired = True

    async def close(self) -> None:
        await self.client.close()
        await self._uploader.close()

    async def _upload(self) -> None:
        """The gate module goes first and comes last, so that no answer is given from half a pack."""
        async with self._uploading:
            if self._retired:
                raise EngineDownError("the pack has been replaced")
            listed = (await self._uploader.exchange("GET", "policies")).get("result", [])
            present = {held["id"].removeprefix(PREFIX): held["raw"] for held in listed if held["id"].startswith(PREFIX)}
            if present == {**self._modules.files, GATE_FILE: self._modules.gate_module}:
                return
            await self._apply(dict.fromkeys(sorted(present, key=lambda name: name != GATE_FILE)))
            await self._apply(dict(self._modules.files))
            await self._apply({GATE_FILE: self._modules.gate_module})

    async def _apply(self, changes: dict[str, str | None]) -> None:
        """Put each module, or delete it if None. OPA compiles after each, so retry those that need another first."""
        while changes:
            refused = {name: why for name, text in changes.items() if (why := await self._change(name, text))}
            if len(refused) == len(changes):
                raise next(iter(refused.values()))
            changes = {name: changes[name] for name in refused}

    async def _change(self, name: str, text: str | None) -> FileError | None:
        """Return OPA's objection, if it has one."""
        policy_id, originals = quote(PREFIX + name), {name: self._modules.source.folder / name}
        try:
            if text is None:
                await self._uploader.exchange("DELETE", f"policies/{policy_id}")
            else:
                await self._uploader.put_module(policy_id, text)
        except RegoParseError as error:
            return explain(error.errors[0] if error.errors else {"message": error.message}, originals)
        except EngineError as error:
            return explain({"message": error.message}, originals)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise EngineDownError(f"OPA cannot be reached ({type(error).__name__})") from None
        return None
