"""`${VAR}` in the configuration."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

VARIABLE = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")


class Variables:
    """One that is not set stays as it was written, and is noted, since not every command needs every secret."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._environment = dict(environment)
        self.unset: list[tuple[str, str]] = []
        """A dotted key, and the variable that it lacks."""

    def expand(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            return VARIABLE.sub(lambda match: self._value_of(match, key), value)
        if isinstance(value, list):
            return [self.expand(item, key) for item in value]
        if isinstance(value, dict):
            return {name: self.expand(item, f"{key}.{name}" if key else name) for name, item in value.items()}
        return value

    def problems(self, section: str = "") -> Iterator[str]:
        for key, name in dict.fromkeys(self.unset):
            if not section or is_within(key, section):
                yield f"{key} needs the environment variable {name}, which is not set"

    def _value_of(self, match: re.Match[str], key: str) -> str:
        name, default = match["name"], match["default"]
        if name is None:
            return "${"
        if default is not None:
            return self._environment.get(name) or default
        if name not in self._environment:
            self.unset.append((key, name))
        return self._environment.get(name, match[0])


def is_within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")
