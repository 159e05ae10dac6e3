"""Signed releases of a pack. This file is the whole argument for trusting one, and it reads no disk and no clock.

A release is one line of JSON with the pack's texts, and then a signed note about them. Nothing is compressed or
unpacked, so a release is never larger than its file. `Release.verify` believes it once

1. enough distinct keys, of those that the configuration names, have signed the note;
2. the note names this log; and
3. the texts have the digests that the note gives.

`Statement.check_date` keeps a release that was once good from coming back:

4. it is not dated in the future, from where it would shut out its successors; and
5. it is newer than the one that was published last.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import msgspec

from foresign.errors import CheckFailedError
from foresign.model.text import digest_of, plural, shorten
from foresign.model.times import stamp
from foresign.policy.source import MAX_ENTRIES
from foresign.support.files import decode
from foresign_audit.errors import VerificationError
from foresign_audit.note import SIGNATURE_MARK, SignerKey, VerifierKey, split_note

MAX_RELEASE_BYTES = 32 * 1024 * 1024
MAX_NOTE_LENGTH = 64 * 1024
CLOCK_SKEW_SECONDS = 60
DAMAGED = "it is damaged, or is not a file that `foresign policy release` wrote"
HEADING = "foresign policy release v1"
STATEMENT = re.compile(
    rf"{HEADING}\n"
    r"policy (?P<policy>sha256:[0-9a-f]{64})\n"
    r"cases (?P<cases>sha256:[0-9a-f]{64})\n"
    r"time (?P<time>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z)\n"
    r"for (?P<origins>\S+(?: \S+)*)\n"
    r"(?:commit (?P<commit>[0-9a-f]{40,64})\nauthor (?P<author>.+)\n)?",
    re.ASCII,
)


class ReleaseError(CheckFailedError):
    def __init__(self, problem: str, *, advice: str | None = None) -> None:
        super().__init__(f"the release is refused: {problem}", advice=advice)


@dataclass(frozen=True)
class Statement:
    """What the signers sign."""

    policy: str
    cases: str
    time: str
    origins: Sequence[str]
    commit: str | None = None
    author: str | None = None

    @classmethod
    def in_note(cls, note: str) -> "Statement":
        """Nothing is verified."""
        if len(note) > MAX_NOTE_LENGTH:
            raise ReleaseError(f"its note is longer than the limit of {MAX_NOTE_LENGTH} characters")
        try:
            found = STATEMENT.fullmatch(split_note(note)[0])
        except VerificationError as error:
            raise ReleaseError(str(error), advice="give a file that `foresign policy release` wrote") from None
        if not found:
            raise ReleaseError("its note is not that of a policy release")
        return cls(found["policy"], found["cases"], found["time"], found["origins"].split(" "), *found.groups()[-2:])

    def __str__(self) -> str:
        lines = [HEADING, f"policy {self.policy}", f"cases {self.cases}", f"time {self.time}"]
        lines.append(f"for {' '.join(self.origins)}")
        if self.commit:
            lines += [f"commit {self.commit}", f"author {self.author}"]
        return "\n".join(lines) + "\n"

    def check_date(self, now: datetime, last: "Statement | None") -> None:
        if self.time > stamp(now, CLOCK_SKEW_SECONDS):  # 4
            raise ReleaseError(f"it is dated in the future, at {self.time}", advice="check the clock that dated it")
        if last and last != self and self.time <= last.time:  # 5
            problem = f"it is older than the one in force, which is dated {last.time}"
            raise ReleaseError(problem, advice="to roll back, release the old commit again")


@dataclass(frozen=True)
class Release:
    note: str
    files: Mapping[str, str]
    cases: Mapping[str, str]

    @classmethod
    def from_file(cls, data: bytes) -> "Release":
        """Whatever byte-order mark and line ends it picked up on its way."""
        if len(data) > MAX_RELEASE_BYTES:
            raise ReleaseError(f"it is larger than the limit of {MAX_RELEASE_BYTES} bytes")
        try:
            return cls.parse(decode(data).replace("\r\n", "\n").replace("\r", "\n"))
        except UnicodeDecodeError:
            raise ReleaseError(DAMAGED) from None

    @classmethod
    def parse(cls, text: str) -> "Release":
        """Nothing is verified."""
        archive, _, note = text.partition("\n")
        if _files_in(archive) > MAX_ENTRIES:
            raise ReleaseError(f"it holds more than the limit of {MAX_ENTRIES} files")
        try:
            files, cases = msgspec.json.decode(archive, type=tuple[dict[str, str], dict[str, str]])
        except (msgspec.DecodeError, UnicodeError):
            raise ReleaseError(DAMAGED) from None
        release = cls(note.rstrip() + "\n", files, cases)
        if release.archive != archive:  # such as with a name given twice, which two readers could take in two ways
            raise ReleaseError("its files were changed after it was written")
        return release

    def __str__(self) -> str:
        return f"{self.archive}\n{self.note}"

    @property
    def archive(self) -> str:
        return json.dumps([dict(self.files), dict(self.cases)], sort_keys=True)

    @cached_property
    def statement(self) -> Statement:
        return Statement.in_note(self.note)

    def signed_by(self, key: SignerKey) -> "Release":
        signature = key.sign(str(self.statement)).rpartition("\n\n")[2]
        return self if signature in self.note else replace(self, note=self.note + signature)

    def verify(self, keys: Sequence[VerifierKey], quorum: int, origin: str) -> list[str]:
        """Return the signers' names."""
        statement = self.statement
        if len(signers := self._signers_among(keys)) < quorum:  # 1
            problem = f"it has {plural(len(signers), 'signature')} by policy.release_keys, and needs {quorum}"
            raise ReleaseError(problem, advice="have another key's holder run `foresign policy sign`")
        if origin not in statement.origins:  # 2
            problem = f"it is for another log ({shorten(', '.join(statement.origins))})"
            raise ReleaseError(problem, advice=f"release it with --for {origin}")
        self.check_texts()  # 3
        return signers

    def check_texts(self) -> None:
        if (digest_of(self.files), digest_of(self.cases)) != (self.statement.policy, self.statement.cases):
            raise ReleaseError("its files were changed after it was signed")
        for path in (*self.files, *self.cases):
            if {"", ".", ".."} & set(re.split(r"[/\\]", path)) or "\0" in path:
                raise ReleaseError(f"the path {shorten(path)!r} does not stay inside the pack")
        for path, text in (*self.files.items(), *self.cases.items()):
            if "\r" in text:  # no folder is read so, and a reviewer would take the rule after one for part of a comment
                raise ReleaseError(f"{shorten(path)!r} holds a carriage return")

    @property
    def claimed_signers(self) -> list[str]:
        return [line.split(" ")[1] for line in self.note.split("\n") if line.startswith(SIGNATURE_MARK)]

    def _signers_among(self, keys: Sequence[VerifierKey]) -> list[str]:
        """Other keys' signatures are passed over. One key under two names counts once."""
        claimed = {(name, signature[:4]) for name, signature in split_note(self.note)[1]}
        signers = {}
        for key in keys:
            if (key.name, key.id) in claimed:
                try:
                    key.open(self.note)
                except VerificationError:
                    raise ReleaseError(f"the signature by {key.name} does not match what it says") from None
                signers[key.public] = key.name
        return sorted(signers.values())


def _files_in(archive: str) -> int:
    """By its quotes, four to a file. Parsing millions of names would hold up every call for seconds."""
    plain = archive.replace("\\\\", "__")
    return (plain.count('"') - plain.count('\\"')) // 4
