"""Exclusive locks on state directories."""

import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowwarden.bundles.store import get_store_directory
from flowwarden.common.errors import FlowwardenError


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and hold an exclusive lock on it.

    Root permanently drops its privileges to those of the directory's owner. That user can then replace
    the files that are written, and cannot redirect a privileged write with a symbolic link.
    """
    os.umask(0o022)  # the daemon or a web server must be able to read the files
    try:
        directory.mkdir(parents=True, exist_ok=True)
        directory_stat = directory.stat()
        if os.geteuid() == 0 != directory_stat.st_uid:
            os.setgroups([])
            os.setgid(directory_stat.st_gid)
            os.setuid(directory_stat.st_uid)
        # Mode 0600, because any user who can open the file can lock it and block all updates.
        lock_descriptor = os.open(directory / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
    except PermissionError as error:
        raise FlowwardenError(f"no permission to write to {directory}; run this with sudo") from error
    try:
        try:
            fcntl.flock(lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process to release the lock.", file=sys.stderr)
            fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock_descriptor)


@contextmanager
def lock_bundle_store(state_dir: Path) -> Iterator[None]:
    """Lock the bundle store, and delete the temporary files (`.*`) of an interrupted process."""
    store_directory = get_store_directory(state_dir)
    with lock_directory(store_directory):
        for path in store_directory.glob(".*"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        yield
