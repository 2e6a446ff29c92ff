"""Check whether this system, and this installation's location, can run the service."""

import os
import shutil
import stat
import sys
from pathlib import Path

from flowwarden.common.errors import FlowwardenError
from flowwarden.install.systemd_units import PACKAGE_DIRECTORY

_SANDBOX_HIDDEN_PATHS = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_RASPBERRY_PI_CMDLINE = "boot/firmware/cmdline.txt"


def require_systemd_and_root() -> None:
    if os.geteuid():
        raise FlowwardenError("this needs root; run it with sudo, or set a directory with --root")
    if not Path("/run/systemd/system").is_dir() or not shutil.which("systemctl"):
        raise FlowwardenError("systemd is not running here; use --root, or start `flowwarden run` yourself")


def check_prerequisites() -> str:
    """Return why the service could not run, or an empty string."""
    if sys.maxsize < 2**32:
        return "this is a 32-bit system, for which LiteRT is not built; install the 64-bit one"
    interpreter = Path(sys.executable)
    for path in (interpreter.parent, interpreter.resolve(), Path(sys.base_prefix), PACKAGE_DIRECTORY):
        if cause := _get_access_error(path):
            return (
                f"the service could not run from {path}, because {cause}; install the Debian package, or "
                "put Python and the environment in a directory such as /opt/flowwarden"
            )
    return ""


def get_memory_limit_warning(staging_root: Path | None, cgroup_root: Path = Path("/sys/fs/cgroup")) -> str:
    """Return a warning if systemd will ignore MemoryMax, on this system or on the staged one."""
    if staging_root:  # not booted, so only a Raspberry Pi's kernel command line is available
        path = staging_root / _RASPBERRY_PI_CMDLINE
        is_enabled = not path.is_file() or b"cgroup_enable=memory" in path.read_bytes().split()
    elif (path := cgroup_root / "cgroup.controllers").exists():  # Linux 6.12's /proc/cgroups can omit it
        is_enabled = b"memory" in path.read_bytes().split()
    else:
        is_enabled = (cgroup_root / "memory").is_dir()  # cgroup v1
    if is_enabled:
        return ""
    return (
        "the kernel's memory cgroup is disabled, so the service's MemoryMax limit has no effect; on "
        f"Raspberry Pi OS, append cgroup_enable=memory to the single line of /{_RASPBERRY_PI_CMDLINE} "
        "and reboot; elsewhere, remove cgroup_disable=memory from the kernel command line"
    )


def _get_access_error(path: Path) -> str:
    if not str(path).isprintable() or set(str(path)) & set("\"'\\$"):
        return "a unit file cannot quote that path"
    for hidden_path in _SANDBOX_HIDDEN_PATHS:
        if path.is_relative_to(hidden_path) or path.resolve().is_relative_to(hidden_path):
            return f"its sandbox hides {hidden_path}"
    for ancestor in (path, *path.parents):
        if not ancestor.stat().st_mode & stat.S_IXOTH:
            return f"other users have no access to {ancestor}"
    return ""
