"""The options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from foresign.errors import ForesignError
from foresign.model.times import parse_duration

DEFAULT_CONFIG = Path("foresign.toml")
ConfigOption = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The configuration file.")]
LimitOption = Annotated[int, typer.Option("--limit", "-n", min=1, max=100_000, help="How many.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help="From a UTC date or time, or such as 24h ago.")]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Up to, and not including, this time.")]
PrincipalOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this principal; * matches anything.")]
CapabilityOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this capability; * matches anything.")]
OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Overwritten if it exists.")]


def duration(text: str, option: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise ForesignError(f"{option}: {error}") from None
