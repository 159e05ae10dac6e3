"""The values in the secret files that a search may have read. They are looked up for one result, and then forgotten."""

import io
import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import re2
import webencodings

from foresign.known_secrets.matching import KnownSecrets, Secret
from foresign.known_secrets.settings import is_ordinary, secrets_in

MAX_ENTRIES = 1_000_000
MAX_BYTES = 8 * 1024 * 1024
MAX_VALUES = 20_000

# For formats with no parser here, and for what a parser passes over or unescapes, as a search does not.
SETTINGS_BY_LINE = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"""^[ \t#;]*+(?:export )?(?://\S+:)?([\w.-]++)[ \t]*+=[ \t]*+(["']?+)(\S+?)\2(?:[ \t]++#.*)?[ \t]*$""",
        r"""^[ \t#-]*+"?([\w.-]++)"?:[ \t]++(["']?+)([^\s{\[|>]\S*?)\2,?$""",
        r"""(?:^[ \t]*+|login \S++ ++)(password)[ \t]++("?+)([^\s=:"]\S*)\2""",  # .netrc
        r"<([\w.-]++)>()([^<\n]++)</",
        r"^(?:[^:=\s]++:){3}([^:\s]++):()(.+)$",  # .pgpass, where the user's name stands before the password
    )
]
# A bundle of trusted roots is a `.pem` too, and has thousands of lines.
PUBLIC_BLOCK = re.compile(r"-----BEGIN (CERTIFICATE|PUBLIC KEY)-----[\w+/=\s]*+-----END \1-----")
ZIP_START = b"PK\x03\x04"
Setting = tuple[str, str]


class TooMuchError(Exception):
    def __init__(self, amount: str) -> None:
        super().__init__(f"what it searched holds more than the limit of {amount}, so search a smaller folder")


@dataclass(frozen=True)
class Search:
    """What a call reads without naming it. It goes to a hook as JSON."""

    folders: list[str]
    follows_links: bool
    secret: str
    """The paths of secret files, as RE2 that ignores case."""
    not_secret: str

    def secrets(self) -> KnownSecrets:
        """Raises `TooMuchError`."""
        found: set[Secret] = set()
        room = MAX_BYTES
        for path in self._secret_files():
            data = _content_of(path, room + 1)
            if (room := room - len(data)) < 0:
                raise TooMuchError(f"{MAX_BYTES:,} bytes of secret files")
            found.update(secrets_in_file(os.path.basename(path), data))
            if len(found) > MAX_VALUES:
                raise TooMuchError(f"{MAX_VALUES:,} values in secret files")
        return KnownSecrets(found)

    def _secret_files(self) -> Iterator[str]:
        if not self.secret:
            return
        # One look at all the names of a folder rules most folders out.
        among_lines, not_secret = _compiled(f"(?im)^(?:{self.secret})$"), _compiled(f"^(?:{self.not_secret})$")
        for paths in self._files_by_folder():
            if among_lines.search(b"\n".join(paths)):
                secret = (path for path in paths if among_lines.search(path) and not not_secret.search(path))
                yield from map(os.fsdecode, secret)

    def _files_by_folder(self) -> Iterator[list[bytes]]:
        starts = {spelling for folder in self.folders for spelling in (folder, os.path.realpath(folder))}
        pending, seen, room = sorted(map(os.fsencode, starts)), set[bytes](), MAX_ENTRIES
        while pending:
            if (folder := pending.pop()) in seen:
                continue
            seen.add(folder)
            files = []
            with suppress(OSError), os.scandir(folder) as entries:  # what cannot be listed, a search cannot list either
                for entry in entries:
                    if (room := room - 1) < 0:
                        raise TooMuchError(f"{MAX_ENTRIES:,} files")
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                        continue
                    files.append(entry.path)
                    if self.follows_links and entry.is_symlink():
                        target = os.path.realpath(entry.path)
                        (pending if os.path.isdir(target) else files).append(target)
            yield files


def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.dot_nl, options.log_errors, options.max_mem = True, False, 256 * 1024 * 1024
    options.encoding = re2.Options.Encoding.LATIN1  # a file's name need not be UTF-8
    return re2.compile(pattern.encode(errors="replace"), options)


def _content_of(path: str, limit: int) -> bytes:
    """A password manager's pipe in place of `.env` is not opened. A zip, such as Keynote's `.key`, has no lines."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return b"" if file.peek(len(ZIP_START)).startswith(ZIP_START) else file.read(limit)
    return b""


def secrets_in_file(name: str, data: bytes) -> Iterator[Secret]:
    text = str(webencodings.decode(data, "utf-8")[0]).replace("\r\n", "\n").replace("\r", "\n")
    text = PUBLIC_BLOCK.sub("", text)
    by_line = [(found[1], found[3]) for pattern in SETTINGS_BY_LINE for found in pattern.finditer(text)]
    for setting, value in {*_parsed(name.lower(), text), *by_line}:
        secrets = list(secrets_in("password" if name == ".pgpass" else setting, value))
        yield from (_also_after(secret, setting, name) for secret in secrets)
        if setting and not (secrets or is_ordinary(value := value.strip())):
            yield Secret(value, (setting,))
    for line in map(str.strip, text.split("\n")):
        if re.fullmatch(r"[A-Za-z0-9+/]{40,}=*", line):  # of a key
            yield Secret(line)
        elif line.startswith("#") or name.endswith("_history"):
            yield from (secret for word in line.split() for secret in secrets_in("", word))
        elif re.fullmatch(r"[\w+/.-]+|[A-Za-z0-9+/]+=+|\w+://\S+", line):  # a token or a link by itself
            yield from secrets_in("", line)


def _also_after(secret: Secret, *labels: str) -> Secret:
    return secret._replace(labels=(*secret.labels, *filter(None, labels))) if secret.labels else secret


def _parsed(name: str, text: str) -> list[Setting]:
    """A file that is damaged, or of a kind that is not known, is read as `.env` is."""
    import yaml
    from dotenv.parser import parse_stream

    with suppress(ValueError, RecursionError, yaml.YAMLError):
        if text.lstrip().startswith("{"):
            return list(_leaves(json.loads(text, parse_int=str), ""))
        if name.endswith(".toml"):
            return list(_leaves(tomllib.loads(text), ""))
        if name.endswith((".yaml", ".yml")) or name == "config":
            return list(_in_yaml(text))
    return [(line.key, line.value) for line in parse_stream(io.StringIO(text)) if line.key and line.value]


def _leaves(value: Any, name: str) -> Iterator[Setting]:
    if isinstance(value, dict):
        yield from (leaf for key, member in value.items() for leaf in _leaves(member, key))
    elif isinstance(value, list):
        yield from (leaf for item in value for leaf in _leaves(item, name))
    else:
        yield name, str(value)


def _in_yaml(text: str) -> Iterator[Setting]:
    """By its tokens, so that each value stays as it was written and no alias multiplies it."""
    import yaml

    name, is_name = "", False
    for token in yaml.scan(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        if isinstance(token, yaml.KeyToken | yaml.ValueToken):
            is_name = isinstance(token, yaml.KeyToken)
        elif isinstance(token, yaml.ScalarToken) and is_name:
            name = token.value
        elif isinstance(token, yaml.ScalarToken):
            yield name, token.value
