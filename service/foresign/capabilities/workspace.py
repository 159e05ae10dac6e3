"""`workspace.*`: text files under one root, whatever the policy says."""

import asyncio
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foresign.capabilities.binding import Binding, tool_definition
from foresign.errors import ForesignError, HandlerError
from foresign.files import decode
from foresign.model.call import Call, Channel, data_result, text_result
from foresign.model.capability import Capability, PathContext
from foresign.model.places import Places
from foresign.model.text import JsonObject, shorten

MAX_READ_BYTES = 4 * 1024 * 1024
MAX_LISTED = 10_000

PATH = {"type": "string", "minLength": 1, "maxLength": 4096, "description": "A path relative to the workspace's root."}
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Workspace:
    def __init__(self, root: Path, own_places: Callable[[], Places]) -> None:
        self._root = Path(os.path.realpath(root))
        self._own_places = own_places

    def create(self) -> None:
        if self._own_places().holds(str(self._root)):
            raise ForesignError(f"workspace.root: {self._root} lies inside Foresign's policy or state")
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ForesignError(
                f"workspace.root: {self._root} cannot be created ({error.strerror})",
                advice="or set workspace.enabled = false",
            ) from None

    def bindings(self) -> list[Binding]:
        content = {"type": "string", "description": "The file's whole new text."}
        return [
            self._bind(self.read_file, "read", "Read a UTF-8 text file in the workspace.", {"path": PATH}),
            self._bind(self.list_files, "read", "List a workspace folder, by default the root.", {"path": PATH}),
            self._bind(
                self.write_file,
                "write",
                "Create or replace a text file in the workspace, with any folders above it.",
                {"path": PATH, "content": content},
            ),
            self._bind(self.delete_file, "destructive", "Delete one file in the workspace.", {"path": PATH}),
        ]

    def read_file(self, path: str) -> JsonObject:
        with self._parent_of(self._resolve(path)) as (folder, name):
            # Non-blocking, or opening a named pipe would wait for ever.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise HandlerError("it is not a regular file")
            with open(descriptor, "rb", closefd=False) as file:
                data = file.read(MAX_READ_BYTES + 1)
        finally:
            os.close(descriptor)
        if len(data) > MAX_READ_BYTES:
            raise HandlerError(f"it is larger than the limit of {MAX_READ_BYTES} bytes")
        try:
            return text_result(decode(data))
        except UnicodeDecodeError:
            raise HandlerError("it is not UTF-8 text") from None

    def list_files(self, path: str = ".") -> JsonObject:
        target, own = self._resolve(path), self._own_places()
        with self._folder(target) as folder, os.scandir(folder) as found:
            entries = sorted(
                (os.fsencode(entry.name).decode(errors="replace"), _kind_of(entry))
                for entry in found
                if not own.holds(str(target / entry.name))
            )
        listed = [{"name": name, "type": kind} for name, kind in entries[:MAX_LISTED]]
        return data_result({"entries": listed, "truncated": len(entries) > MAX_LISTED})

    def write_file(self, path: str, content: str) -> JsonObject:
        data, partial = content.encode(), f".{secrets.token_hex(8)}.partial"
        with self._parent_of(self._resolve(path), create=True) as (folder, name):
            try:
                with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                    with suppress(FileNotFoundError):
                        os.fchmod(file.fileno(), os.stat(name, dir_fd=folder).st_mode & 0o777)
                    file.write(data)
                os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(partial, dir_fd=folder)
        return data_result({"path": path, "bytes": len(data)})

    def delete_file(self, path: str) -> JsonObject:
        self._resolve(path)
        # A link is deleted itself, not the file that it points to.
        with self._parent_of(self._resolve(os.path.dirname(path) or ".") / os.path.basename(path)) as (folder, name):
            os.unlink(name, dir_fd=folder)
        return data_result({"path": path, "deleted": True})

    def _bind(self, operation: Callable[..., JsonObject], tag: str, description: str, takes: JsonObject) -> Binding:
        async def handler(call: Call, _channel: Channel) -> JsonObject:
            try:
                return await asyncio.to_thread(operation, **call.arguments)
            except (OSError, HandlerError) as error:
                problem = error.strerror if isinstance(error, OSError) else error
                raise HandlerError(f"{shorten(call.arguments.get('path', '.'))!r}: {problem}") from None

        tool = operation.__name__
        definition = tool_definition(tool, description, takes, () if tool == "list_files" else takes)
        definition["annotations"] = {"readOnlyHint": tag == "read", "openWorldHint": False}
        where = PathContext((str(self._root),), local=True)
        return Binding(Capability("workspace", tool, definition, frozenset({tag}), where), handler)

    def _resolve(self, path: str) -> Path:
        target = Path(os.path.realpath(self._root / path))
        if not target.is_relative_to(self._root):
            raise HandlerError("it is outside the workspace")
        if self._own_places().holds(str(target)):
            raise HandlerError("it is one of Foresign's own files")
        return target

    @contextmanager
    def _parent_of(self, target: Path, *, create: bool = False) -> Iterator[tuple[int, str]]:
        if target == self._root:
            raise HandlerError("it is the workspace itself, not a file")
        with self._folder(target.parent, create=create) as folder:
            yield folder, target.name

    @contextmanager
    def _folder(self, target: Path, *, create: bool = False) -> Iterator[int]:
        """Descend one name at a time, so that a symlink planted since `_resolve` is refused, not followed."""
        folder = os.open(self._root, FOLDER)
        try:
            for name in target.relative_to(self._root).parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                parent, folder = folder, os.open(name, FOLDER, dir_fd=folder)
                os.close(parent)
            yield folder
        finally:
            os.close(folder)


def _kind_of(entry: "os.DirEntry[str]") -> str:
    return "link" if entry.is_symlink() else "folder" if entry.is_dir() else "file"
