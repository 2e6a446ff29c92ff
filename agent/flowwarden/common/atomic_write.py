"""Atomic file replacement that keeps permissions."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ACL_ATTRIBUTE = "system.posix_acl_access"


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Write and sync `content`. A new file gets `mode` regardless of the umask."""
    with open_replacement(path, mode) as file:
        if not path.exists():
            os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    sync_directory(path.parent)


@contextmanager
def open_replacement(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block raises no exception.

    A new file gets `mode` less the umask. An existing file keeps its permissions, limited to `mode`.
    """
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    initial_mode = 0o600 if path.exists() else mode
    try:
        with open(
            temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, initial_mode)
        ) as file:
            with suppress(FileNotFoundError):
                copy_permissions(path, file.fileno(), mode)
            yield file
        temporary_path.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def copy_permissions(source: Path, descriptor: int, max_mode: int = 0o666) -> None:
    """Copy the mode (within `max_mode`) and ACL of `source`, and its owner and group if permitted."""
    source_stat, target_stat = source.stat(), os.fstat(descriptor)
    mode = stat.S_IMODE(source_stat.st_mode) & max_mode
    if source_stat.st_gid != target_stat.st_gid:
        try:
            os.fchown(descriptor, -1, source_stat.st_gid)
        except OSError:  # members of the new group keep the access that they had as others
            mode &= ~0o070 | (mode & 0o007) << 3
    with suppress(OSError):  # most files have no ACL
        os.setxattr(descriptor, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    with suppress(PermissionError):  # FAT and some network file systems have fixed modes
        os.fchmod(descriptor, mode)
    if source_stat.st_uid != target_stat.st_uid:
        with suppress(OSError):
            os.fchown(descriptor, source_stat.st_uid, -1)


def sync_directory(directory: Path) -> None:
    """Make a rename inside `directory` survive a power failure."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
