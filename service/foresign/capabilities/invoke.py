"""The one call site of every handler. import-linter lets only the gate's dispatcher import it."""

from foresign.capabilities.binding import Binding
from foresign.model.call import Call, Channel
from foresign.model.text import JsonObject


async def invoke(binding: Binding, call: Call, channel: Channel) -> JsonObject:
    return await binding._handler(call, channel)  # noqa: SLF001
