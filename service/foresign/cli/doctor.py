"""foresign doctor"""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer

from foresign.cli.common import DEFAULT_CONFIG, ConfigOption, JsonOption, print_json, run, say
from foresign.errors import FileError, ForesignError
from foresign.model.places import Places
from foresign.model.text import visible

if TYPE_CHECKING:
    from foresign.capabilities.registry import ServerState
    from foresign.config import Config, UpstreamConfig
    from foresign.policy.facts_file import FactsFile

NOT_TRIED = "{} was not tried, as a variable is not set"
MAX_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "fail"]
    message: str
    advice: str | None = None


def doctor(config_file: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Check the whole set-up, and say how to mend each fault. Upstreams are started, but no tool is called."""
    from foresign.config import load_config
    from foresign.telemetry import configure_logging

    config = load_config(config_file, needs=())  # an unset secret is one finding among the others
    configure_logging("error")
    findings = run(Examination(config).findings())
    failed = Counter(finding.status for finding in findings)["fail"]
    if as_json:
        print_json({"ok": not failed, "checks": [asdict(finding) for finding in findings]})
    else:
        _print_findings(findings)
        say(f"\n{failed} of {len(findings)} checks failed." if failed else "\nNo check failed.")
    raise typer.Exit(1 if failed else 0)


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        print(f"{finding.status.upper():4}  {finding.check}: {visible(finding.message)}")
        if finding.advice:
            print(f"      help: {visible(finding.advice)}")


class Examination:
    """The checks in order. Each goes on without what an earlier one failed to provide."""

    def __init__(self, config: "Config") -> None:
        self._config = config
        self._facts: FactsFile | None = None
        self._pinned: dict[str, str] = {}
        self._held_back: set[str] = set()

    async def findings(self) -> list[Finding]:
        return [
            Finding("configuration", "ok", str(self._config.file)),
            *self._variables(),
            *await self._policy(),
            *_permissions(self._config),
            self._log(),
            *_planner(self._config),
            *await self._upstreams(),
            *_reach(self._config),
        ]

    def _variables(self) -> Iterator[Finding]:
        advice = "set it in this shell, and in the `env` of the client entry that starts Foresign"
        return (Finding("variables", "fail", problem, advice) for problem in self._config.lacking())

    async def _policy(self) -> list[Finding]:
        from foresign.policy.pack import Pack
        from foresign.policy.source import read_source

        if self._config.lacking("policy"):
            return [Finding("policy", "note", NOT_TRIED.format("it"))]
        settings = self._config.policy
        try:
            source = read_source(settings.dir)
            pack = await Pack.load(source, settings)
        except ForesignError as error:
            return [_failure("policy", error, "mend it: Foresign will not start until the pack loads")]
        await pack.close()
        self._facts = pack.facts
        opa = "it has loaded the Rego files" if source.ending_in(".rego") else "not needed, as the pack has no Rego"
        return [Finding("policy", "ok", f"{settings.dir} loads"), Finding("opa", "ok", opa)]

    def _log(self) -> Finding:
        from foresign.store import pins
        from foresign.store.log import open_log

        if self._config.lacking("database"):
            return Finding("log", "note", NOT_TRIED.format("the database"))
        if not (self._config.database or os.path.exists(self._config.state_dir / "foresign.db")):  # or one would begin
            return Finding("log", "note", "there is none yet: it begins when Foresign first starts")
        try:
            with open_log(self._config) as log, log.database.reading() as connection:
                self._pinned = pins.pinned_digests(connection)
                self._held_back = {change.capability for change in pins.changed(connection)}
        except FileError as error:
            return _failure("log", error, "make sure that its folder exists, and that this user may use it")
        except ForesignError as error:
            on_postgres = "check `database`, and that PostgreSQL is running"
            return _failure("log", error, on_postgres if self._config.database else "restore state_dir from a backup")
        return Finding("log", "ok", "the newest checkpoint matches the stored tree and the key")

    async def _upstreams(self) -> list[Finding]:
        from foresign.assembly import probe

        servers, findings = (await probe(self._config)).servers, []
        for name, upstream in self._config.upstreams.items():
            if self._config.lacking(f"upstreams.{name}"):
                findings.append(Finding("upstream", "note", NOT_TRIED.format(name)))
            elif problem := servers[name].problem:
                findings.append(Finding("upstream", "fail", f"{name}: {problem}", _how_to_connect(name, upstream)))
            else:
                findings += self._tools(servers[name])
        return findings

    def _tools(self, server: "ServerState") -> Iterator[Finding]:
        offered = [binding.capability for binding in server.bindings]
        yield Finding("upstream", "ok", f"{server.name} connects; tools: {len(offered)}")
        for tool, reason in server.rejected.items():
            advice = "update the server, or tell its makers; its other tools still work"
            yield Finding("tools", "fail", f"{server.name}.{tool} is unusable: {reason}", advice)
        changed = [it.name for it in offered if self._pinned.get(it.name, it.digest) != it.digest]
        if held := [name for name in changed if name in self._held_back]:
            advice = "review the difference with `foresign tools accept`"
            yield Finding("pins", "fail", f"held back, as the definition changed: {_some(held)}", advice)
        if unseen := [name for name in changed if name not in self._held_back]:
            advice = "start Foresign so that it logs the change, then review it with `foresign tools accept`"
            yield Finding("pins", "fail", f"will be held back, as the definition changed: {_some(unseen)}", advice)
        if self._facts and (untagged := [it.name for it in offered if not self._facts.tags_of(it)]):
            advice = f"list them under [tags] in {self._config.policy.dir / 'facts.toml'}"
            yield Finding("tags", "note", f"no tag, so no rule on tags covers: {_some(untagged)}", advice)


def _permissions(config: "Config") -> Iterator[Finding]:
    folder = config.state_dir
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if config.database:
        yield Finding("state", "ok", "it is kept in PostgreSQL")
    elif not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        advice = "set state_dir to a folder that this user can write to"
        yield Finding("state", "fail", f"{nearest} is not a folder that can be written to", advice)
    elif nearest != folder:
        yield Finding("state", "ok", f"{folder} can be created")
    else:
        yield _privacy("state", folder, "700")
    if os.path.exists(config.key_file):
        yield _privacy("key", config.key_file, "600")


def _privacy(check: str, path: Path, mode: str) -> Finding:
    if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        return Finding(check, "fail", f"{path} is open to other users", f"run `chmod {mode}` on it")
    return Finding(check, "ok", f"{path} is private")


def _planner(config: "Config") -> Iterator[Finding]:
    planning = config.planning
    if planning.enabled and planning.key:
        yield Finding("planner", "ok", f"{planning.provider} is configured (not contacted)")
    elif planning.enabled:
        message = "there is no API key, so only what needs no model will work"
        yield Finding("planner", "note", message, f"set {planning.key_variable} to draft plans with a model")


def _reach(config: "Config") -> Iterator[Finding]:
    """The gate refuses paths that it can see in a call. It cannot see what a server does with a whole folder."""
    own = Places(map(os.path.realpath, config.own_paths))
    advice = "move Foresign's folder outside what this upstream serves, or serve a narrower folder"
    for name, upstream in config.upstreams.items():
        for place in _places_given_to(upstream):
            if own.holds(place) or own.lies_below(place):
                yield Finding("own-files", "fail", f"{name} can reach Foresign's own files through {place}", advice)


def _places_given_to(upstream: "UpstreamConfig") -> list[str]:
    if not upstream.command:
        return []
    # A path may be one part of an argument: --root=PATH, PATH:/mount, or type=bind,src=PATH,dst=/mount.
    words = {*upstream.args, *(word for argument in upstream.args for word in _paths_within(argument))}
    paths = [upstream.cwd / os.path.expanduser(word) for word in words if word]
    paths = [path for path in paths if os.path.exists(path)] + ([upstream.path_root] if upstream.path_root else [])
    return sorted(set(map(os.path.realpath, paths)))


def _paths_within(argument: str) -> Iterator[str]:
    for option in argument.split(","):
        if not option.startswith(("dst=", "destination=", "target=")):
            yield option.rpartition("=")[2].partition(":")[0]


def _how_to_connect(name: str, upstream: "UpstreamConfig") -> str:
    if upstream.url:
        return f"check upstreams.{name}.url and its headers, and that the server is running"
    return f"run the command of upstreams.{name} by hand: a first start may have packages to download"


def _failure(check: str, error: ForesignError, advice: str) -> Finding:
    return Finding(check, "fail", error.message, error.advice or advice)


def _some(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_SHOWN
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
