"""The store's files and their permissions.

Whichever process opens the database first creates its `-wal` and `-shm` files. SQLite gives them the
database's mode, whatever the umask, so every member of the group can use them.
"""

import grp
import os
import stat
from contextlib import suppress
from pathlib import Path

STORE_DIRECTORY = "store"
_SERVICE_GROUP = "flowwarden"
_WAL_SUFFIXES = ("-wal", "-shm")


def get_database_path(state_dir: Path) -> Path:
    return state_dir / STORE_DIRECTORY / "flowwarden.db"


def get_damaged_path(state_dir: Path) -> Path:
    return get_database_path(state_dir).with_name("damaged.db")


def create_store_directory(state_dir: Path) -> None:
    """Only the group `flowwarden` gets access. Any other group may have unrelated members."""
    state_dir.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (directory := state_dir / STORE_DIRECTORY).mkdir(0o700)
        descriptor = os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            _copy_owner(state_dir.stat(), descriptor)
            with suppress(KeyError):
                if os.fstat(descriptor).st_gid == grp.getgrnam(_SERVICE_GROUP).gr_gid:
                    os.fchmod(descriptor, 0o770)
        finally:
            os.close(descriptor)


def create_shared_file(path: Path) -> None:
    """Create an empty file, if there is none, for the owner and the group of its directory.

    An existing file is not opened, because closing it would release SQLite's locks on it.
    """
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            directory_stat = path.parent.stat()
            _copy_owner(directory_stat, descriptor)
            with suppress(PermissionError):  # FAT and some network file systems have fixed modes
                os.fchmod(descriptor, stat.S_IMODE(directory_stat.st_mode) & 0o660)
        finally:
            os.close(descriptor)


def share_wal_files(path: Path) -> None:
    """Without a setgid directory, a member's `-wal` and `-shm` files would get the member's own group."""
    if os.geteuid():  # SQLite does this for root
        group_id = path.stat().st_gid
        for wal_path in (Path(f"{path}{suffix}") for suffix in _WAL_SUFFIXES):
            with suppress(OSError):
                if wal_path.lstat().st_gid != group_id:
                    os.lchown(wal_path, -1, group_id)


def move_damaged_database(state_dir: Path) -> Path:
    """Rename the database with its `-wal` and `-shm` files, replacing an earlier damaged one."""
    path, damaged_path = get_database_path(state_dir), get_damaged_path(state_dir)
    for suffix in (*_WAL_SUFFIXES, ""):
        Path(f"{damaged_path}{suffix}").unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{damaged_path}{suffix}")
    return damaged_path


def _copy_owner(source_stat: os.stat_result, descriptor: int) -> None:
    with suppress(OSError):
        if os.geteuid() == 0:
            os.fchown(descriptor, source_stat.st_uid, source_stat.st_gid)
        elif os.fstat(descriptor).st_gid != source_stat.st_gid and source_stat.st_gid:
            os.fchown(descriptor, -1, source_stat.st_gid)
