"""No output overwrites a capture or an input, widens a mode, or drops flows that were read."""

import csv
import os
import shutil
import stat
from compression import bz2, gzip, lzma, zstd

import pytest

from flowwarden.common.atomic_write import open_replacement, write_atomically
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import check_output_path
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.outputs.rotating_log import RotatingLog, list_log_paths
from flowwarden.site.calibration import CALIBRATION_FILE_NAME
from packets import build_pcap, build_pcapng, sort_by_time
from sensor_runner import export_flows
from traffic import IPV4, build_polling

PACKETS = sort_by_time(build_polling(IPV4, 20))
CAPTURES = {
    "pcap": build_pcap(PACKETS),
    "big-endian": build_pcap(PACKETS, order=">"),
    "nanoseconds": build_pcap(PACKETS, nanoseconds=True),
    "pcapng": build_pcapng(PACKETS),
    **{module.__name__: module.compress(build_pcap(PACKETS)) for module in (gzip, bz2, lzma, zstd)},
    "truncated gzip": gzip.compress(build_pcap(PACKETS))[:-40],
}
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="changing a file's owner needs root")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def capture(tmp_path):
    (tmp_path / "input.pcap").write_bytes(build_pcap(PACKETS))
    return tmp_path / "input.pcap"


@pytest.mark.parametrize("file_format", CAPTURES)
def test_a_capture_is_recognized_by_content(tmp_path, file_format):
    (tmp_path / "output.csv").write_bytes(CAPTURES[file_format])
    with pytest.raises(FlowwardenError, match="is a capture"):
        check_output_path(tmp_path / "output.csv", [])


@pytest.mark.parametrize("content", [b"", b"a,b\n", gzip.compress(b"a,b\n"), b"\x1f\x8b invalid", b"BZh"])
def test_other_files_are_accepted(tmp_path, content):
    (tmp_path / "output.pcap").write_bytes(content)
    check_output_path(tmp_path / "output.pcap", [tmp_path / "missing"])


def test_a_pipe_is_accepted_without_being_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    check_output_path(tmp_path / "pipe", [tmp_path / "pipe"])


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize("input_name", ["directory", "directory/file"])
def test_a_link_to_an_input_is_rejected(tmp_path, create_link, input_name):
    (tmp_path / "directory").mkdir()
    (tmp_path / "directory/file").touch()
    create_link(tmp_path / "directory/file", tmp_path / "link")
    with pytest.raises(FlowwardenError, match="would overwrite"):
        check_output_path(tmp_path / "link", [tmp_path / input_name])


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("flows -o input.pcap other.pcap", "is a capture"),
        ("flows - -o input.pcap", "overwrite standard input"),
        ("flows input.pcap --config settings.yaml -o settings.yaml", "overwrite the input"),
        ("flows input.pcap --model bundle -o bundle/manifest.json", "overwrite the input"),
        (f"calibrate {CALIBRATION_FILE_NAME} --state-dir .", "overwrite the input"),
        ("calibrate input.pcap --state-dir .", "is a capture"),
    ],
)
def test_commands_keep_captures_and_inputs(flowwarden, tmp_path, capture, arguments, expected_error):
    for name in ("other.pcap", CALIBRATION_FILE_NAME):
        shutil.copy(capture, tmp_path / name)
    shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    (tmp_path / "settings.yaml").write_text("state_dir: state\n")
    expected_files = read_files(tmp_path)
    with capture.open() as stdin:
        result = flowwarden(*arguments.split(), cwd=tmp_path, stdin=stdin)
    assert result.returncode == 1 and expected_error in result.stderr
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize(
    ("old_mode", "requested_mode", "expected_mode"),
    [(0o600, 0o644, 0o600), (0o640, 0o666, 0o640), (0o664, 0o666, 0o664), (0o644, 0o600, 0o600)],
)
def test_replacement_never_widens_the_mode(tmp_path, old_mode, requested_mode, expected_mode):
    (path := tmp_path / "file").touch()
    path.chmod(old_mode)
    with open_replacement(path, requested_mode) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == expected_mode
    path.chmod(old_mode)
    write_atomically(path, b"new", requested_mode)
    assert (get_mode(path), path.read_bytes()) == (expected_mode, b"new")


@requires_root
def test_replacement_keeps_owner_and_group(tmp_path):
    (path := tmp_path / "file").touch()
    os.chown(path, 1234, 5678)
    write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@requires_root
def test_another_group_does_not_inherit_group_permissions(tmp_path, monkeypatch):
    def deny_chown(*_):
        raise PermissionError

    (path := tmp_path / "file").touch(0o640)
    os.chown(path, -1, 5678)
    monkeypatch.setattr(os, "fchown", deny_chown)
    write_atomically(path, b"new")
    assert get_mode(path) == 0o600


def test_log_rotation_keeps_a_narrowed_mode(tmp_path):
    log = RotatingLog(tmp_path / "eve.json", 500)
    log.path.touch(0o600)
    log.path.replace(list_log_paths(log.path)[1])  # as logrotate does
    log.append_lines(f'{{"number":{number}}}\n' for number in range(25))
    assert [get_mode(path) for path in list_log_paths(log.path)] == [0o600] * 5


@pytest.mark.parametrize("output", ["flows.csv", "-"])
@pytest.mark.parametrize(
    "content",
    [
        build_pcap(PACKETS) + b"\xff" * 64,
        build_pcapng(PACKETS) + b"\xff" * 64,
        gzip.compress(build_pcap(PACKETS)) + b"invalid",
    ],
    ids=["pcap", "pcapng", "gzip"],
)
def test_flows_before_a_corrupt_record_are_written(flowwarden, tmp_path, content, output):
    (tmp_path / "input").write_bytes(content)
    result = flowwarden("flows", "input", "-o", output, cwd=tmp_path)
    csv_text = result.stdout if output == "-" else (tmp_path / output).read_text()
    assert list(csv.DictReader(csv_text.splitlines())) == export_flows(PACKETS) != []
    assert result.returncode == 1 and "corrupt" in result.stderr


@pytest.mark.parametrize(
    "content", [build_pcap([]) + b"\xff" * 64, build_pcapng(PACKETS, link=189)], ids=["corrupt", "USB"]
)
def test_an_input_without_readable_flows_keeps_the_output(flowwarden, tmp_path, content):
    (tmp_path / "input").write_bytes(content)
    (tmp_path / "flows.csv").write_text("previous")
    assert flowwarden("flows", "input", "-o", "flows.csv", cwd=tmp_path).returncode == 1
    assert (tmp_path / "flows.csv").read_text() == "previous"
