"""Write constraints.txt: the latest versions that satisfy pyproject.toml. `make constraints` runs this."""

import json
import re
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
HEADER = "# Exact versions for `make` and the Debian package. Refresh them with `make constraints`.\n"


def resolve_versions() -> dict[str, str]:
    """The extra `dev` includes the build requirements."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed"]
    report = subprocess.check_output([*command, "--report=-", ".[trainer,dev,journal]"], cwd=CHECKOUT)
    packages = [item["metadata"] for item in json.loads(report)["install"] if not item["is_direct"]]
    # A local version label, as in 2.16.0+cpu, exists only on the index that it came from.
    return {
        re.sub(r"[-_.]+", "-", package["name"]).lower(): package["version"].partition("+")[0]
        for package in packages
    }


def write_constraints() -> None:
    versions = resolve_versions()
    # pip resolves for the host only, and TensorFlow's distribution name differs on x86-64 and arm64.
    tensorflow_version = versions.get("tensorflow-cpu") or versions["tensorflow"]
    versions["tensorflow"] = versions["tensorflow-cpu"] = tensorflow_version
    pins = "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
    (CHECKOUT / "constraints.txt").write_text(HEADER + pins, encoding="utf-8")


if __name__ == "__main__":
    write_constraints()
