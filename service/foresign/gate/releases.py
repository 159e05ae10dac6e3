"""Publishing a release, and following the published ones in place of a folder.

A release is published by its `policy` record. Whoever can write to the database could add a row, or take one away. So
a record counts only if it bears a mark that takes the log's key file to make, the newest is chosen by its signed date
and not by its place, and each machine keeps a copy of the newest that it has seen. Whichever wins is verified again.
"""

import asyncio
import hmac
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import structlog
from sqlalchemy import Connection

from foresign.config import Config
from foresign.errors import FileError, ForesignError, StoreError
from foresign.facts.facts_file import FactsFile
from foresign.gate.reload import POLL_SECONDS, RETRY_POLLS, PackReloader, Vet, VetLoaded, record_pack, record_refusal
from foresign.model.pack_source import FACTS_FILE, PackSource
from foresign.model.text import JsonObject, to_json
from foresign.policy.pack import Pack
from foresign.policy.release import MAX_RELEASE_BYTES, Release, ReleaseError, Statement
from foresign.policy.source import source_of
from foresign.store.keys import KeyFile
from foresign.store.log import RECORD, Log, Transaction
from foresign.store.records import newest, of_type, scan
from foresign.store.store import Store
from foresign.support.files import read_text, replacing

COPY_FILE = "newest.release"
NO_RELEASE = """@id("no-release")
@reason("no signed release of the policy is in force, so an operator must run `foresign policy publish FILE`")
forbid (principal, action, resource);
"""

logger = structlog.get_logger()


def stand_in(config: Config) -> PackSource:
    """The pack that is in force while no release is. A class that only a release could define masks everything."""
    undefined = sorted(set(config.audit.redact) - FactsFile().all_detectors.classes)
    facts = "[detectors]\n" + "".join(f"{to_json(name)} = '(?s).+'\n" for name in undefined)
    return PackSource(config.policy.dir, {"no-release.cedar": NO_RELEASE, FACTS_FILE: facts})


def source_in(release: Release, folder: Path) -> PackSource:
    source = source_of(folder, {**release.files, **release.cases})
    if (source.files, source.cases) != (release.files, release.cases):
        raise ReleaseError("its rules and its cases are mixed up")
    return source


def verified(release: Release, config: Config, keys: KeyFile) -> tuple[PackSource, list[str]]:
    """Its pack and its signers."""
    signers = release.verify(config.policy.verifier_keys, config.policy.release_quorum, keys.signer.verifier.name)
    return source_in(release, config.policy.dir), signers


def newest_release(connection: Connection, config: Config, keys: KeyFile) -> Release | None:
    """Of those in the log and this machine's copy. It is still to be verified."""
    copy, last = _read_copy(config, keys), last_published(connection, keys)
    if not last:
        return copy
    position, statement = last
    if copy and copy.statement.time > statement.time:
        return copy
    entry = newest(connection, RECORD.c.position == position, limit=1)[0]
    note = entry.body["release"]
    if copy and copy.note == note:  # so damage to the record's details does no harm
        return copy
    return Release(note, entry.detail("files", {}), entry.detail("cases", {}))


def released_source(log: Log, config: Config) -> PackSource | None:
    """Raises if the newest release no longer verifies."""
    with log.database.reading() as connection:
        release = newest_release(connection, config, log.keys)
    return verified(release, config, log.keys)[0] if release else None


def last_published(connection: Connection, keys: KeyFile) -> tuple[int, Statement] | None:
    published = [
        (entry.index, Statement.in_note(note))
        for entry in scan(connection, of_type("policy"), details=False)
        if isinstance(note := entry.body.get("release"), str) and entry.body.get("accepted") == _mark(note, keys)
    ]
    return max(published, key=lambda found: (found[1].time, found[0]), default=None)


def keep_copy(release: Release, config: Config, keys: KeyFile) -> None:
    """A machine with nowhere to write still serves."""
    try:
        copy = _read_copy(config, keys)
        if copy != release and not (copy and copy.statement.time > release.statement.time):
            config.state_dir.mkdir(0o700, parents=True, exist_ok=True)
            with replacing(config.state_dir / COPY_FILE) as file:
                file.write(f"{_mark(release.note, keys)}\n{release}")
    except (FileError, OSError) as error:
        logger.warning("no copy of the release is kept, so a rollback of the database could undo it", cause=str(error))


def _read_copy(config: Config, keys: KeyFile) -> Release | None:
    with suppress(FileError, ReleaseError):
        mark, _, text = read_text(config.state_dir / COPY_FILE, 2 * MAX_RELEASE_BYTES).partition("\n")
        if mark == _mark((release := Release.parse(text)).note, keys):
            return release
    return None


def _mark(note: str, keys: KeyFile) -> str:
    return hmac.digest(keys.key_for("accepted releases"), note.encode(errors="backslashreplace"), "sha256").hex()


class ReleaseFollower(PackReloader):
    def __init__(self, stand_in_pack: Pack, config: Config) -> None:
        super().__init__(stand_in_pack, config)
        self._settings = config
        self._release: Release | None = None
        self._signers: list[str] = []
        self._seen_revision: int | None = None
        self._one_at_a_time = asyncio.Lock()
        self._on_change: Callable[[], None] = lambda: None

    async def start(self, store: Store, vet: VetLoaded) -> None:
        """It starts even if the newest release is refused, or a better one could not be sent to it."""
        self._store, self._vet = store, vet
        await self.catch_up()
        if not self._release:
            await store.write(partial(record_pack, pack=self.pack, is_stand_in=True))
            logger.error("NO RELEASE IS IN FORCE: every call is denied until `foresign policy publish` is run")

    async def watch(self, store: Store, vet: Vet, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not self._one_at_a_time.locked():
                await self._close_retired()
            with suppress(StoreError):
                await self.catch_up()
            if self._seen_revision is None:
                await asyncio.sleep(POLL_SECONDS * RETRY_POLLS)

    async def catch_up(self) -> None:
        async with self._one_at_a_time:
            if (revision := await self._store.revision()) == self._seen_revision:
                return
            self._seen_revision = None
            try:
                release = await self._newest()
                if release and not (self._release and self._release.note == release.note):
                    await self._bring_into_force(release)
                self._seen_revision = revision
            except StoreError:
                raise
            except (ForesignError, OSError) as error:  # it is tried again, as an upstream or OPA may come back
                logger.error("THE RELEASE WAS NOT LOADED: the pack in force stays", cause=str(error))
                await self._store.write(partial(record_refusal, kept=self.pack, problem=str(error)))

    async def publish(self, data: bytes, operator: str) -> JsonObject:
        """Bring it into force, or record why not and raise."""
        async with self._one_at_a_time:
            try:
                release = await asyncio.to_thread(Release.from_file, data)
                signers = await self._bring_into_force(release, operator)
            except StoreError:
                raise
            except ForesignError as error:
                fields, details = {"operator": operator}, {"problem": to_json(str(error))}
                await self._store.write(lambda transaction: transaction.append("release_refused", fields, details))
                raise error if isinstance(error, ReleaseError) else ReleaseError(str(error)) from None
        return {"policy": release.statement.policy, "signers": signers}

    async def _newest(self) -> Release | None:
        return await self._store.read(partial(newest_release, config=self._settings, keys=self._store.log.keys))

    async def _bring_into_force(self, release: Release, operator: str | None = None) -> list[str]:
        log = self._store.log
        source, signers = await asyncio.to_thread(verified, release, self._settings, log.keys)
        for known in filter(None, [self._release, await self._newest()]):
            release.statement.check_date(log.clock(), known.statement)
        # Anyone may send the release in force again. That must load nothing, and take no signature away.
        in_force = self._release if self._release and self._release.statement == release.statement else None
        if in_force and operator and not set(signers) > set(self._signers):
            release, signers = in_force, self._signers
        record = partial(_record_release, release=release, signers=signers, operator=operator)
        if in_force:
            await self._store.write(partial(record, pack=self.pack))
        else:
            await self._vet(source)
            await self._replace(self._store, source, record)
            self._on_change()
        self._release, self._signers = release, signers
        await asyncio.to_thread(keep_copy, release, self._settings, log.keys)
        return signers


def _record_release(
    transaction: Transaction, pack: Pack, release: Release, signers: list[str], operator: str | None
) -> None:
    transaction.flush()
    statement, last = release.statement, last_published(transaction.connection, transaction.keys)
    statement.check_date(transaction.now, last[1] if last else None)  # another replica may have been quicker
    fields = {
        "signers": signers,
        "commit": statement.commit,
        "author": statement.author,
        "release": release.note,
        "accepted": _mark(release.note, transaction.keys),
        **({"operator": operator} if operator else {}),
    }
    if record_pack(transaction, pack, release=fields):
        transaction.revise()
