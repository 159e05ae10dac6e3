"""What an export is to hold."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from foresign.evidence.search import Search
from foresign.evidence.story import Story
from foresign.evidence.story_reader import Told, told
from foresign.store.log import RECORD
from foresign.store.records import Entry, Snapshot, scan

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class ExportRequest:
    format: str
    search: Search
    operator: str
    details: bool = True
    record: int | None = None
    """Where it was logged."""

    @property
    def suffix(self) -> str:
        return "ocsf.jsonl" if self.format == "ocsf" else self.format

    def wants(self, entry: Entry, story: Story | None) -> bool:
        """A filter chooses calls, and each brings all of its records."""
        return self.search.matches(story) if story else self.search.matches_record(entry.body)

    def chosen(self, snapshot: Snapshot, on_progress: Progress, start: int = 0) -> Iterable[Told]:
        everything = in_order(snapshot, on_progress, start)
        return (it for it in everything if self.wants(*it)) if self.search.as_json() else everything


def in_order(snapshot: Snapshot, on_progress: Progress, start: int = 0) -> Iterator[Told]:
    connection, size = snapshot.connection, snapshot.checkpoint.size
    for entry, story in told(connection, scan(connection, RECORD.c.position.between(start, size - 1))):
        if entry.index % 2000 == 0:
            on_progress(entry.index, size)
        yield entry, story
