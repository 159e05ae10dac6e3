"""Reaching a file that others can move meanwhile. A symlink on the way to it is refused, never followed."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Where there is O_PATH, a folder that may be crossed need not be readable.
CROSSING = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_folder(path: Path, *, create: bool = False) -> Iterator[int]:
    """Descend to an absolute path one name at a time, and yield its descriptor."""
    folder = os.open("/", CROSSING)
    try:
        for name in path.parts[1:]:
            parent, folder = folder, _enter(folder, name, create=create)
            os.close(parent)
        parent, folder = folder, os.open(".", os.O_RDONLY, dir_fd=folder)
        os.close(parent)
        yield folder
    finally:
        os.close(folder)


def _enter(folder: int, name: str, *, create: bool) -> int:
    try:
        return os.open(name, CROSSING, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise OSError(errno.ELOOP, "a folder above it has become a symlink") from None
        raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    return _enter(folder, name, create=False)


def open_regular_file(folder: int, name: str) -> BinaryIO:
    # Non-blocking, or opening a named pipe would wait for ever.
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file")
    return open(descriptor, "rb")


@contextmanager
def replacing_file(folder: int, name: str, mode: int | None) -> Iterator[BinaryIO]:
    """Write a file that takes the name once it is whole and on disk. With no mode, it gets that of any new file."""
    with _partial_name(folder, name) as partial:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(partial, flags, 0o666 if mode is None else 0o600, dir_fd=folder), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            os.fsync(file.fileno())


def replace_with_link(folder: int, name: str, target: str) -> None:
    with _partial_name(folder, name) as partial:
        os.symlink(target, partial, dir_fd=folder)


@contextmanager
def _partial_name(folder: int, name: str) -> Iterator[str]:
    partial = f".{secrets.token_hex(8)}.partial"
    try:
        yield partial
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial, dir_fd=folder)
