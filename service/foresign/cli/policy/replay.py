"""foresign policy replay"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Annotated

import typer
import uvloop
from sqlalchemy import Connection

from foresign.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, PrincipalOption, SinceOption, UntilOption
from foresign.cli.output import print_table, progress, say
from foresign.cli.policy.common import load_policy_config, print_changed, vet
from foresign.config import Config
from foresign.errors import CheckFailedError, ForesignError
from foresign.model.clock import system_clock
from foresign.model.text import plural, to_json
from foresign.policy.source import read_source
from foresign.store.log import RECORD, open_to_read
from foresign.store.pins import pinned_tools
from foresign.store.records import Entry, count, scan
from foresign.store.selection import Selection
from foresign.workbench.catalogue import Catalogue, built_in_capabilities
from foresign.workbench.changes import KINDS, LOOSENINGS
from foresign.workbench.offline_judge import offline_judge
from foresign.workbench.recorded import Recorded
from foresign.workbench.replay import Change, Replay


class Report:
    """Changes by kind. The entries wait on disk, so that memory stays flat however many there are."""

    def __init__(self, files: ExitStack, kinds: Iterable[str]) -> None:
        self.groups: dict[str, Counter[tuple[str, str, str]]] = {kind: Counter() for kind in kinds}
        self.examples: dict[tuple[str, ...], int] = {}
        self._entries: dict[str, IO[str]] = {kind: files.enter_context(tempfile.TemporaryFile("w+")) for kind in kinds}  # noqa: SIM115

    def add(self, change: Change) -> None:
        before, after = (
            ", ".join(decision.rules) or f"({decision.cause})" for decision in (change.before, change.after)
        )
        group = change.entry.body["capability"], before, after
        self.groups[change.kind][group] += 1
        self.examples.setdefault((change.kind, *group), change.entry.index)
        self._entries[change.kind].write(to_json(change.as_json()) + "\n")

    def entries(self) -> Iterator[str]:
        for file in self._entries.values():
            file.seek(0)
            yield from file


def replay(
    candidate: Annotated[Path, typer.Option(metavar="DIR", help="The pack to try.")],
    since: SinceOption = None,
    until: UntilOption = None,
    principal: PrincipalOption = None,
    strict: Annotated[
        bool, typer.Option("--fail-on-loosening", help="Exit with 1 if any call gets through more easily.")
    ] = False,
    config_file: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    config = load_policy_config(config_file)
    with open_to_read(config) as database, database.reading() as connection, ExitStack() as files:
        selection = Selection.parse(system_clock(), since=since, until=until, principal=principal)
        report = Report(files, KINDS)
        with progress("Replaying") as advance:
            done = uvloop.run(_replay(connection, config, candidate, selection, report, advance))
        loosened = sum(report.groups[kind].total() for kind in LOOSENINGS)
        _print_json(done, report, loosened) if as_json else _print_text(done, report)
    if strict and loosened:
        raise CheckFailedError(f"the candidate loosens {plural(loosened, 'call')}")
    if strict and done.in_doubt:
        raise CheckFailedError(f"the candidate may loosen {plural(done.in_doubt, 'call')} that it cannot replay")


async def _replay(
    connection: Connection,
    config: Config,
    folder: Path,
    selection: Selection,
    report: Report,
    advance: Callable[[int, int], None],
) -> "Replay":
    source, recorded = read_source(folder), Recorded(connection, built_in_capabilities(config))
    if not recorded.in_force:
        raise ForesignError("no pack has come into force yet, so there is nothing to replay")
    tools = Catalogue([*built_in_capabilities(config), *pinned_tools(connection)])
    tools.servers |= config.upstreams.keys()
    await vet(source, config, tools)
    wanted = RECORD.c.type.in_(["decision", "history"]), *selection.conditions

    def entries() -> Iterator[Entry]:
        total = count(connection, *wanted)
        for done, entry in enumerate(scan(connection, *wanted)):
            if done % 100 == 0:
                advance(done, total)
            yield entry

    async with (
        offline_judge(source, config) as candidate,
        offline_judge(recorded.source(recorded.in_force), config) as baseline,
    ):
        replaying = Replay(recorded, baseline, candidate)
        async for change in replaying.changes(entries()):
            report.add(change)
    return replaying


def _print_json(done: Replay, report: Report, loosened: int) -> None:
    totals = {"replayed": done.replayed, "loosened": loosened, "not_replayable": done.not_replayable}
    print_changed(totals, report.entries())


def _print_text(done: Replay, report: Report) -> None:
    for kind, groups in report.groups.items():
        if groups:
            say(f"{KINDS[kind]}: {plural(groups.total(), 'call')}")
            rows = [(*group, f"{calls:,}", report.examples[kind, *group]) for group, calls in groups.most_common()]
            print_table(("CAPABILITY", "RULE BEFORE", "RULE AFTER", "CALLS", "FIRST RECORD"), rows)
            say()
    changed = sum(groups.total() for groups in report.groups.values())
    skipped = done.not_replayable.total()
    if not skipped:
        say(f"Replayed {plural(done.replayed, 'call')}: {f'{changed:,}' if changed else 'nothing'} would change.")
    else:
        among = f" Of those, {f'{changed:,}' if changed else 'none'} would change." * bool(done.replayed)
        say(f"Replayed {done.replayed:,} of {plural(done.replayed + skipped, 'call')}.{among}")
    for reason, calls in done.not_replayable.most_common():
        say(f"Not replayable, {plural(calls, 'call')}: {reason}.")
