"""A plan and its steps."""

from dataclasses import dataclass

from foresign.model.text import JsonObject


@dataclass(frozen=True)
class Step:
    id: str
    description: str
    capability: str
    input: JsonObject
    rationale: str


@dataclass(frozen=True)
class Plan:
    id: str
    objective: str
    steps: list[Step]
