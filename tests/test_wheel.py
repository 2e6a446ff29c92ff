"""The package as users get it: built from its source archive, and run with no checkout and no compiler."""

import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
DATA_DIRECTORY = "flowwarden/data"


@pytest.fixture(scope="module")
def dist_directory(tmp_path_factory):
    source = tmp_path_factory.mktemp("wheel") / "source"
    ignored = shutil.ignore_patterns(".*", "build", "dist", "recordings", "*.so", "*.egg-info")
    shutil.copytree(CHECKOUT, source, ignore=ignored, symlinks=True)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    return source / "dist"


def test_both_archives_contain_the_linked_data_as_regular_files(dist_directory):
    paths = (CHECKOUT / "agent" / DATA_DIRECTORY).rglob("*", recurse_symlinks=True)
    expected = {
        str(path.relative_to(CHECKOUT / "agent")): path.read_bytes() for path in paths if path.is_file()
    }
    assert f"{DATA_DIRECTORY}/default_bundle/manifest.json" in expected
    (wheel_path,), (sdist_path,) = dist_directory.glob("*.whl"), dist_directory.glob("*.tar.gz")
    with zipfile.ZipFile(wheel_path) as wheel, tarfile.open(sdist_path) as sdist:
        for name, content in expected.items():
            member = sdist.getmember(f"{sdist_path.name.removesuffix('.tar.gz')}/agent/{name}")
            assert member.isreg(), name
            assert wheel.read(name) == sdist.extractfile(member).read() == content, name


def test_demo_and_install_run_from_the_wheel(dist_directory, tmp_path):
    site_directory, (wheel_path,) = tmp_path / "site", dist_directory.glob("*.whl")
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site_directory, wheel_path]
    subprocess.run(command, check=True)

    def run_python(*arguments):
        environment = {"PYTHONPATH": str(site_directory), "PATH": ""}
        return subprocess.check_output([sys.executable, *arguments], env=environment, cwd="/", text=True)

    bundle_path = run_python("-c", "from flowwarden.common import resources; print(resources.DEFAULT_BUNDLE)")
    assert Path(bundle_path.strip()).resolve().is_relative_to(site_directory)
    *alerts, _stats = map(json.loads, run_python("-m", "flowwarden", "demo", "--json").splitlines())
    families = {alert["alert"]["metadata"]["family"][0] for alert in alerts}
    assert families == {"scan", "brute-force", "slow-dos", "beacon", "inventory"}
    for name in ("web/templates/web.css", "web/templates/overview.html", "triage/templates/report.html"):
        assert (site_directory / "flowwarden" / name).is_file()
    run_python("-m", "flowwarden", "install", "--root", tmp_path / "root", "-i", "eth0")
    for name in ("flowwarden/flowwarden.yaml", "systemd/system/flowwarden.service", "logrotate.d/flowwarden"):
        assert (tmp_path / "root/etc" / name).is_file()
