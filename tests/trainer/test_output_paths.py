"""No command overwrites a capture or one of its inputs, or widens a file mode."""

import shutil
import stat
from pathlib import Path

import pytest

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden_trainer.export.bundle import write_bundle
from trainer.synthetic_rows import generate_flows

CAPTURE = Path(__file__).parents[2] / "recordings/train/benign/ftp-login_0.pcap.gz"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEFAULT_BUNDLE, "bundle")
    generate_flows({"Benign": 30, "Bot": 10}).write_csv("rows.csv")
    for name in ("a.pcap", "unused.pcap", "captures/report.html", "captures/work", ".new.work/a.pcap"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(CAPTURE, name)
    for name in ("labels.tsv", "other.tsv"):
        Path(name).write_text("file\tfamily\na.pcap\tbenign\n.new.work/a.pcap\tbenign\n")
    Path("settings").mkdir()
    Path("settings/report.json").write_text('{"seed": 1}')
    Path("link.csv").symlink_to("rows.csv")


def read_all_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate bundle rows.csv --predictions link.csv", "overwrite the input rows.csv"),
        ("evaluate bundle rows.csv --labels other.tsv --predictions other.tsv", "the input other.tsv"),
        ("evaluate bundle a.pcap --predictions labels.tsv", "overwrite the input"),
        ("evaluate bundle rows.csv --predictions unused.pcap", "is a capture"),
        ("evaluate bundle rows.csv --predictions bundle/flow-vae.tflite", "overwrite the input"),
        ("evaluate bundle rows.csv --predictions settings", "not a regular file"),
        ("evaluate bundle rows.csv --predictions out/report.json --report out", "two outputs"),
        ("evaluate bundle rows.csv --predictions out --report out", "two outputs"),
        ("evaluate bundle rows.csv --config settings/report.json --report settings", "overwrite the input"),
        ("evaluate bundle rows.csv --report rows.csv", "not a writable directory"),
        ("train rows.csv -o a.pcap", "is not a bundle"),
        ("train rows.csv -o out --report captures", "is a capture"),
        ("train rows.csv -o out --config settings/report.json --report settings", "overwrite the input"),
        ("train rows.csv -o bundle --labels bundle/README.md", "overwrite the input"),
        ("train rows.csv -o out --work a.pcap", "not a writable directory"),
        ("train rows.csv -o out --work .out.work", "is deleted after training"),
        ("train rows.csv -o new --conversations .new.work/a.pcap", "is deleted after training"),
        ("compare rows.csv -o captures", "is a capture"),
        ("crossval rows.csv -o settings --config settings/report.json", "overwrite the input"),
        ("tune rows.csv -o rows.csv", "not a writable directory"),
    ],
)
def test_an_unsafe_output_is_rejected_before_the_data_is_read(command, message, run_trainer, capsys):
    files_before = read_all_files()
    assert run_trainer(*command.split()) == 1
    (error_line,) = capsys.readouterr().err.splitlines()
    assert message in error_line
    assert read_all_files() == files_before


def test_evaluate_keeps_the_modes_of_replaced_files(run_trainer):
    paths = [Path(name) for name in ("out.csv", "report.json", "report.html")]
    for path in paths:
        path.touch(0o600)
    assert run_trainer("evaluate", "bundle", "rows.csv", "--predictions", "out.csv", "--report", ".") == 0
    assert all(path.stat().st_size and stat.S_IMODE(path.stat().st_mode) == 0o600 for path in paths)


def test_a_replaced_bundle_keeps_its_modes():
    directory = Path("bundle")
    expected_modes = {directory: 0o700} | dict.fromkeys(directory.iterdir(), 0o600)
    for path, mode in expected_modes.items():
        path.chmod(mode)
    manifest = load_bundle(directory).manifest
    write_bundle(directory, manifest, {name: (directory / name).read_bytes() for name in manifest.files})
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in expected_modes} == expected_modes
