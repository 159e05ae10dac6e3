"""Copies of files that are about to change, so that the change can be undone.

1. A snapshot is a set of named files. It is one zip archive in the state folder, and shares no bytes with them.
2. It is on disk before the change begins, and the change ends before the next snapshot is taken, in any process.
3. A symlink is saved and restored as a symlink. None is followed.
4. Only its age or an operator removes one. When there is no room, a new one is refused.
"""

import fcntl
import json
import os
import re
import shutil
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from foresign.config import Config
from foresign.errors import ForesignError
from foresign.model.clock import Clock, system_clock
from foresign.model.text import shorten
from foresign.model.times import in_words, stamp
from foresign.support.nofollow import open_folder, open_regular_file, replace_with_link, replacing_file

ID = re.compile(r"snap_[0-9a-f]{14}")
"""The digits are the microsecond at which it was taken, so ids sort by age."""
EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
MANIFEST = "manifest.json"
LEAST_BYTES = 16 * 1024
"""What the smallest snapshot counts as, so that the limit on their size also bounds their number."""


class SnapshotError(ForesignError):
    """A snapshot cannot be taken, read or restored."""


@dataclass(frozen=True)
class SavedFile:
    path: str
    kind: Literal["file", "link", "absent"]
    mode: int = 0
    bytes: int = 0
    target: str = ""
    """Where a link points."""


@dataclass(frozen=True)
class Snapshot:
    id: str
    time: str
    call: str
    """The call whose change it undoes. One that is taken before a restore has that of the restored snapshot."""
    reason: str
    files: tuple[SavedFile, ...]
    """In the archive, each one's content is named by its position here."""


class Snapshots:
    def __init__(self, config: Config, clock: Clock = system_clock) -> None:
        self._folder = config.state_dir / "snapshots"
        self._max_bytes = config.snapshots.max_bytes
        # A snapshot is stored text too, so it does not outlast the log's.
        self._seconds = min(config.snapshots.expires, config.audit.retention or config.snapshots.expires)
        self._clock = clock

    @contextmanager
    def before_changing(self, paths: Sequence[Path], call: str, reason: str) -> Iterator[Snapshot | None]:
        """Make the change inside the block. The paths are absolute. If none exists, there is nothing to save."""
        with self._locked() as folder:
            if not (present := [path for path in paths if os.path.lexists(path)]):
                yield None
                return
            self._require_room(sum(os.lstat(path).st_size for path in present))
            yield self._take(folder, paths, call, reason)

    def restore(self, snapshot_id: str, record: Callable[[Snapshot, Snapshot], object]) -> Snapshot:
        """Return the snapshot of what was replaced, which is taken even if there is no room.

        `record` gets both snapshots before any file changes.
        """
        with self._locked() as folder, self._opened(snapshot_id) as (snapshot, archive):
            if archive.testzip():
                raise BadZipFile
            paths = [Path(saved.path) for saved in snapshot.files]
            replaced = self._take(folder, paths, snapshot.call, f"restore of {snapshot.id}")
            record(snapshot, replaced)
            for position, saved in enumerate(snapshot.files):
                try:
                    _put_back(saved, archive, str(position))
                except OSError as error:
                    problem = f"{saved.path} cannot be restored ({error.strerror})"
                    raise SnapshotError(problem, advice=f"the files as they were are in {replaced.id}") from None
        return replaced

    def ids(self) -> list[str]:
        """Newest first."""
        self.clear_expired()
        return self._stored_ids()

    def read(self, snapshot_id: str) -> Snapshot:
        with self._opened(snapshot_id) as (snapshot, _):
            return snapshot

    def delete(self, ids: Iterable[str]) -> None:
        with self._locked() as folder:
            for snapshot_id in ids:
                self._file_of(snapshot_id).unlink(missing_ok=True)
            os.fsync(folder)

    def clear_expired(self) -> None:
        if self._folder.exists():
            with self._locked():
                pass

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Yield the folder's descriptor, once what has expired or was cut short by a crash is cleared away."""
        if not self._folder.exists():
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            with open_folder(self._folder.parent.resolve()) as parent:
                os.fsync(parent)
        with open_folder(self._folder.resolve()) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            oldest = _id_at(self._clock() - timedelta(seconds=self._seconds))
            for name in os.listdir(folder):
                if name.endswith(".partial") or (ID.match(name) and name < oldest):
                    os.unlink(name, dir_fd=folder)
            yield folder

    def _stored_ids(self) -> list[str]:
        return sorted((file.stem for file in self._folder.glob("*.zip") if ID.fullmatch(file.stem)), reverse=True)

    def _file_of(self, snapshot_id: str) -> Path:
        if not ID.fullmatch(snapshot_id):
            raise self.unknown(snapshot_id)
        return self._folder / f"{snapshot_id}.zip"

    def unknown(self, snapshot_id: str) -> SnapshotError:
        advice = f"see `foresign snapshots list`; each is kept for {in_words(self._seconds)}"
        return SnapshotError(f"there is no snapshot {shorten(snapshot_id)!r}", advice=advice)

    def _require_room(self, size: int) -> None:
        with os.scandir(self._folder) as entries:
            used = sum(max(entry.stat().st_size, LEAST_BYTES) for entry in entries)
        if used + max(size, LEAST_BYTES) > self._max_bytes:
            raise SnapshotError(
                f"its snapshot would pass the limit of {self._max_bytes} bytes (snapshots.max_bytes)",
                advice="an operator can raise the limit, or make room with `foresign snapshots delete`",
            )

    def _take(self, folder: int, paths: Sequence[Path], call: str, reason: str) -> Snapshot:
        now = self._clock()
        while (file := self._file_of(_id_at(now))).exists():
            now += MICROSECOND
        try:
            with (
                replacing_file(folder, file.name, 0o600) as stream,
                ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as archive,
            ):
                files = tuple(_save(path, archive, str(position)) for position, path in enumerate(paths))
                snapshot = Snapshot(file.stem, stamp(now), call, reason, files)
                archive.writestr(MANIFEST, json.dumps(asdict(snapshot)))
        except OSError as error:
            raise SnapshotError(f"no snapshot of it can be taken ({error.strerror})") from None
        return snapshot

    @contextmanager
    def _opened(self, snapshot_id: str) -> Iterator[tuple[Snapshot, ZipFile]]:
        if not (file := self._file_of(snapshot_id)).exists():
            raise self.unknown(snapshot_id)
        try:
            with ZipFile(file) as archive:
                fields = json.loads(archive.read(MANIFEST))
                fields["files"] = tuple(SavedFile(**saved) for saved in fields["files"])
                yield Snapshot(**fields), archive
        except (BadZipFile, EOFError, KeyError, zlib.error):
            advice = f"remove it with `foresign snapshots delete {snapshot_id}`"
            raise SnapshotError(f"the snapshot {snapshot_id} is damaged", advice=advice) from None


def _id_at(moment: datetime) -> str:
    return f"snap_{max(0, (moment - EPOCH) // MICROSECOND):014x}"


def _save(path: Path, archive: ZipFile, member: str) -> SavedFile:
    with suppress(FileNotFoundError), open_folder(path.parent) as folder:
        if stat.S_ISLNK(os.lstat(path.name, dir_fd=folder).st_mode):
            return SavedFile(str(path), "link", target=os.readlink(path.name, dir_fd=folder))
        with open_regular_file(folder, path.name) as file, archive.open(member, "w", force_zip64=True) as copy:
            shutil.copyfileobj(file, copy)
            return SavedFile(str(path), "file", os.fstat(file.fileno()).st_mode & 0o777, file.tell())
    return SavedFile(str(path), "absent")


def _put_back(saved: SavedFile, archive: ZipFile, member: str) -> None:
    path = Path(saved.path)
    if saved.kind == "absent":
        with suppress(FileNotFoundError), open_folder(path.parent) as folder:
            os.unlink(path.name, dir_fd=folder)
        return
    with open_folder(path.parent, create=True) as folder:
        if saved.kind == "link":
            replace_with_link(folder, path.name, saved.target)
        else:
            with archive.open(member) as copy, replacing_file(folder, path.name, saved.mode) as file:
                shutil.copyfileobj(copy, file)
