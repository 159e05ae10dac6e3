"""What the plan tools share: declared arguments, and two formats for one report."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from foresign.app.services import Services
from foresign.errors import ArgumentError
from foresign.model.arguments import Unfit
from foresign.model.call import Channel, data_result
from foresign.model.definition import plainest
from foresign.model.principal import Caller
from foresign.model.text import JsonObject, shorten

LEFT_OUT = ("$defs", "$ref", "anyOf", "title")


class Strict(BaseModel):
    """No coercion: the text "false" must never count as a confirmation."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class Arguments(Strict):
    response_format: Literal["markdown", "json"] = Field(
        default="markdown", description="'markdown' to read, 'json' to parse."
    )

    def reply(self, report: JsonObject, as_markdown: Callable[[JsonObject], str]) -> JsonObject:
        return data_result(report, as_markdown(report) if self.response_format == "markdown" else None)


ArgumentsT = TypeVar("ArgumentsT", bound=Arguments)


class PlanTool(ABC, Generic[ArgumentsT]):
    name: ClassVar[str]
    title: ClassVar[str]
    description: ClassVar[str]
    annotations: ClassVar[JsonObject]
    arguments: type[ArgumentsT]

    def __init__(self, services: Services) -> None:
        self._services = services

    @cached_property
    def definition(self) -> JsonObject:
        schema = self.arguments.model_json_schema()
        return {
            "name": self.name,
            "title": self.title,
            "description": self.description,
            "inputSchema": plainest(_plain(schema, schema.get("$defs", {}))),
            "annotations": self.annotations,
        }

    def parse(self, given: JsonObject) -> ArgumentsT:
        if isinstance(unfit := given.get(""), Unfit):
            raise ArgumentError(unfit.problem)
        try:
            # Models often send null for an argument that they mean to leave out.
            return self.arguments.model_validate({name: value for name, value in given.items() if value is not None})
        except ValidationError as failure:
            error = failure.errors(include_input=False)[0]
            place = ".".join(map(str, error["loc"]))
            problem = error["msg"].removeprefix("Value error, ")
            raise ArgumentError(shorten(f"{place}: {problem}" if place else problem, 300)) from None

    @abstractmethod
    async def run(self, arguments: ArgumentsT, caller: Caller, channel: Channel) -> JsonObject:
        """Return the tool's result. `ArgumentError` is recorded as a refusal; `HandlerError` is only reported."""


def _plain(schema: Any, definitions: JsonObject) -> Any:
    """Without references, titles or nullable unions, which some clients' models handle badly."""
    if not isinstance(schema, dict):
        return schema
    merged = {
        **definitions.get(schema.get("$ref", "").rpartition("/")[2], {}),
        **schema.get("anyOf", [{}])[0],
        **schema,
    }
    plain = {key: value for key, value in merged.items() if key not in LEFT_OUT and value is not None}
    if "properties" in plain:
        plain["properties"] = {name: _plain(part, definitions) for name, part in plain["properties"].items()}
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    return plain
