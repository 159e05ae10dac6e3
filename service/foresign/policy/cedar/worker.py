"""Cedar in a process of its own, for large questions. cedarpy holds the GIL, so a thread would stall every caller."""

import asyncio
from functools import lru_cache
from typing import Any

import cedarpy

from foresign.support.processes import serve

Answer = tuple[list[str], list[str]]
"""The policies that matched, and the errors."""

_parsed = lru_cache(maxsize=64)(cedarpy.PolicySet.from_str)


def evaluate(request: dict[str, Any], policies: cedarpy.PolicySet, entities: cedarpy.Entities | str) -> Answer:
    answer = cedarpy.is_authorized(request, policies, entities)
    undecided = ["no decision"] if answer.decision is cedarpy.Decision.NoDecision else []
    return answer.diagnostics.reasons, answer.diagnostics.errors or undecided


async def _answer(request: dict[str, Any], policies: str, entities: str) -> Answer:
    return evaluate(request, _parsed(policies), entities)


if __name__ == "__main__":
    asyncio.run(serve(_answer))
