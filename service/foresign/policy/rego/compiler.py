"""OPA's own command line, for compiling a pack before it is trusted."""

import asyncio
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from foresign.errors import FileError, ForesignError
from foresign.model.text import JsonObject, shorten

TIMEOUT_SECONDS = 120
# These read OPA's own environment or reach the network: the schema functions fetch a remote `$ref`.
BANNED = frozenset({"http.send", "net.lookup_ip_addr", "opa.runtime", "json.match_schema", "json.verify_schema"})
OLD_SYNTAX = re.compile(r"`(if|contains)` keyword is required")


@dataclass(frozen=True)
class Workspace:
    """A private copy of the modules, under plain names that OPA's loader cannot misread."""

    opa: Path
    folder: Path
    originals: Mapping[str, Path]

    async def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(self.opa), *arguments]
        try:
            return await asyncio.to_thread(
                subprocess.run,
                command,
                cwd=self.folder,
                env={},
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ForesignError(f"{self.opa} could not be run: {error}") from None

    async def confine(self) -> list[str]:
        """Return the flags that take the banned built-ins out of the language."""
        try:
            capabilities = json.loads((await self.run("capabilities", "--current")).stdout)
            allowed = [builtin for builtin in capabilities["builtins"] if builtin["name"] not in BANNED]
        except (ValueError, KeyError, TypeError):
            advice = "run `foresign opa install`"
            raise ForesignError(f"{self.opa} does not answer as OPA does", advice=advice) from None
        capabilities |= {"builtins": allowed, "allow_net": []}
        (self.folder / "capabilities.json").write_text(json.dumps(capabilities))
        return ["--capabilities", "capabilities.json"]

    async def check(self, *flags: str) -> list[FileError]:
        done = await self.run("check", "--format", "json", *await self.confine(), *flags, "modules")
        if done.returncode == 0:
            return []
        try:
            errors = json.loads(done.stderr or done.stdout)["errors"]
        except (ValueError, KeyError):
            raise ForesignError(f"OPA could not check the pack: {shorten(done.stderr.strip())}") from None
        return [explain(error, self.originals) for error in errors]


@contextmanager
def workspace(opa: Path, pack_folder: Path, files: Mapping[str, str]) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="foresign-") as name:
        folder = Path(name)
        (folder / "modules").mkdir()
        originals = {}
        for number, (file, text) in enumerate(files.items()):
            originals[f"modules/{number}.rego"] = pack_folder / file
            (folder / f"modules/{number}.rego").write_text(text, encoding="utf-8")
        yield Workspace(opa, folder, originals)


def explain(error: JsonObject, originals: Mapping[str, Path]) -> FileError:
    location, problem = error.get("location") or {}, str(error.get("message"))
    advice = None
    if OLD_SYNTAX.search(problem):
        advice = "this is Rego from before OPA 1.0: convert it with `opa fmt --v0-v1 --write FILE`"
    elif problem.removeprefix("undefined function ") in BANNED:
        advice = "a policy may not reach the network or OPA's environment"
    file = originals.get(location.get("file", ""), next(iter(originals.values())))
    return FileError(file, problem.partition("\n")[0], line=location.get("row"), advice=advice)
