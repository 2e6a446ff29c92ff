"""Predict, from outside the sandbox, whether the installed systemd service can start with given settings."""

import os
import pwd
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowwarden.common.errors import FlowwardenError
from flowwarden.daemon.preflight import check_write_access, get_required_paths, make_write_error
from flowwarden.install.systemd_units import PACKAGED_UNIT_DIRECTORY, SERVICE, UNIT_DIRECTORY
from flowwarden.settings.schema import Settings

type Unit = defaultdict[str, list[str]]
"""The words assigned to each directive, in order."""

_UNIT_DIRECTORIES = (
    PACKAGED_UNIT_DIRECTORY,
    Path("run/systemd/system"),
    UNIT_DIRECTORY,
)  # in ascending precedence
_MANAGED_DIRECTORIES = {"LogsDirectory": "/var/log", "StateDirectory": "/var/lib", "RuntimeDirectory": "/run"}


def read_unit(root: Path = Path("/")) -> Unit | None:
    """Return the service's directives with its drop-ins applied, or None if absent or unreadable."""
    directories = [root / directory for directory in _UNIT_DIRECTORIES]
    if not (unit_paths := [each / SERVICE for each in directories if (each / SERVICE).is_file()]):
        return None
    drop_ins = {path.name: path for each in directories for path in each.glob(f"{SERVICE}.d/*.conf")}
    unit: Unit = defaultdict(list)
    for path in (unit_paths[-1], *(drop_ins[name] for name in sorted(drop_ins))):
        if not os.access(path, os.R_OK):
            return None
        text = path.read_text(encoding="utf-8", errors="replace").replace("\\\n", " ")
        for directive, value in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*)", text):
            try:
                unit[directive] = unit[directive] + shlex.split(value) if value else []
            except ValueError:
                continue  # systemd also ignores a line with unbalanced quotes
    return unit


def check_service(unit: Unit, settings: Settings, settings_path: Path) -> None:
    """Raise if the service would have no interface, or no access to its settings, log or state."""
    arguments = unit["ExecStart"]
    if not settings.capture.interfaces and not any(each.startswith(("-i", "--int")) for each in arguments):
        raise FlowwardenError("capture.interfaces is empty, so the service has no interface to capture on")
    paths = {key: Path("/", path) for key, path in get_required_paths(settings).items()}
    account = _get_account(unit)
    if account and account.pw_uid == os.geteuid() != 0:  # ExecReload, which runs inside the sandbox
        check_write_access(paths)
        return
    managed = [
        Path(base, name) for directive, base in _MANAGED_DIRECTORIES.items() for name in unit[directive]
    ]
    writable = [
        Path(word.lstrip("-+").rpartition(":")[2]) for word in unit["ReadWritePaths"] + unit["BindPaths"]
    ]
    writable += [Path("/tmp"), Path("/var/tmp")] if unit["PrivateTmp"][-1:] == ["yes"] else []
    for key, path in paths.items():
        if unit["ProtectSystem"][-1:] == ["strict"] and not _is_inside(path, managed + writable):
            cause = "it is read-only for the service until `systemctl edit flowwarden` adds ReadWritePaths="
            raise make_write_error(key, path, cause + str(path.parent))
    if account and os.geteuid() == 0:
        # At startup, systemd creates or chowns each managed directory that the user does not yet own.
        pending = [each for each in managed if not each.exists() or each.stat().st_uid != account.pw_uid]
        paths = {key: path for key, path in paths.items() if not _is_inside(path, pending)}
        with _switch_user(account):
            if not os.access(settings_path, os.R_OK, effective_ids=True):
                raise FlowwardenError(f"the service's user {account.pw_name} cannot read {settings_path}")
            check_write_access(paths)


def _get_account(unit: Unit) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(unit["User"][-1])
    except LookupError:
        return None


def _is_inside(path: Path, directories: list[Path]) -> bool:
    return any(path.resolve().is_relative_to(directory.resolve()) for directory in directories)


@contextmanager
def _switch_user(account: pwd.struct_passwd) -> Iterator[None]:
    group_id, group_ids = os.getegid(), os.getgroups()
    os.initgroups(account.pw_name, account.pw_gid)
    os.setegid(account.pw_gid)
    os.seteuid(account.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group_id)
        os.setgroups(group_ids)
