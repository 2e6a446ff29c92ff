import gzip
import logging
import os
import shutil
import zipfile
from collections import Counter

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from flowwarden.common.errors import FlowwardenError
from flowwarden_trainer.data.sources import find_files, read_sources
from flowwarden_trainer.settings import DataSettings
from trainer.synthetic_rows import generate_flows, load_rows

HOSTS = [("10.0.0.1", "10.0.0.9")] * 3 + [("10.0.0.2", "10.0.0.9")] * 2 + [("fd00::1", "fd00::9")]
HEADER = "file\tfamily\tattacker\tvictim\tnote\n"


@pytest.fixture
def directory(tmp_path):
    packets = []
    for index, (source, destination) in enumerate(HOSTS):
        network = (IPv6 if ":" in source else IP)(src=source, dst=destination)
        frame = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / network
        packets += [frame / UDP(sport=5000 + index, dport=7000) / bytes(10 + index)] * 2
    (tmp_path / "day").mkdir()
    wrpcap(str(tmp_path / "day/a.pcap"), packets)
    return tmp_path


@pytest.fixture
def log_capture(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("flowwarden_trainer"), "propagate", True)
    caplog.set_level(logging.INFO, "flowwarden_trainer")
    return caplog


def count_labels(directory, labels_file=None):
    (source,) = read_sources(find_files([str(directory / "day")], labels_file, DataSettings()))
    return Counter(label for batch in source.batches for label in batch.labels)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("day/a.pcap\tbenign\t-\t-", {"benign": 6}),
        ("day/a.pcap\tflood,scan\t10.0.0.1\t10.0.0.9", {"flood": 3}),
        ("day/a.pcap\tFlood\t*\t10.0.0.9\nelsewhere/a.pcap\tscan\t*\t*", {"flood": 5}),
        ("day/a.pcap\tflood\t10.0.0.1\t*\nday/a.pcap\tflood\t*\t10.0.0.9", {"flood": 5}),
        ("day/a.pcap\tscan\tFD00::1\t*\n\nday/a.pcap\tbotnet\t10.0.0.2\t*", {"scan": 1, "botnet": 2}),
    ],
)
def test_only_flows_from_attacker_to_victim_carry_the_family(rows, expected, directory):
    (directory / "labels.tsv").write_text(HEADER + rows)
    assert count_labels(directory) == expected


def test_a_labels_file_saved_by_a_spreadsheet_is_not_read_as_data(directory):
    (directory / "day/mine.csv").write_text(
        "\ufeffLab\r\nVictim;Attacker;Family;File\r\n*; 10.0.0.2;scan;a.pcap\r\n"
    )
    assert count_labels(directory, directory / "day/mine.csv") == {"scan": 2}


@pytest.mark.parametrize("labels_name", ["labels.tsv", "mine.tsv"])
def test_a_row_does_not_apply_to_another_file_of_the_same_name(labels_name, directory):
    shutil.copy(directory / "day/a.pcap", directory / "a.pcap")
    (directory / labels_name).write_text(HEADER + "a.pcap\tbenign\t-\t-")
    with pytest.raises(FlowwardenError, match=r"has no row for .* whose file is day/a\.pcap"):
        count_labels(directory, directory / labels_name if labels_name == "mine.tsv" else None)


def test_a_symbolic_link_has_the_labels_of_its_target(directory, tmp_path_factory):
    (directory / "labels.tsv").write_text(HEADER + "day/a.pcap\tflood\t*\t*")
    other_directory = tmp_path_factory.mktemp("links")
    (other_directory / "day").mkdir()
    (other_directory / "day/link.pcap").symlink_to(directory / "day/a.pcap")
    assert count_labels(other_directory) == {"flood": 6}


@pytest.mark.parametrize("name", ["a.pcap1", "a.pcap007.gz", "a-2026-01-01_10.00", "a03", "a1.gz", "a.csv"])
def test_a_capture_is_recognised_whatever_its_name(name, directory):
    content = (directory / "day/a.pcap").read_bytes()
    (directory / "day/a.pcap").unlink()
    (directory / "day" / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert count_labels(directory) == {"benign": 6}
    for pattern in (name, "*"):
        assert len(find_files([str(directory / "day" / pattern)], None, DataSettings()).captures) == 1


@pytest.mark.parametrize("name", ["a.pcap1", "a.pcap.gz", "a.pcap.zst", "a.pcapng.xz", "a.cap2.bz2"])
def test_a_corrupt_capture_is_an_error(name, directory):
    (directory / "day" / name).write_text("this is not a pcap file, whatever its name says")
    with pytest.raises(FlowwardenError, match=f"{name}: not a"):
        count_labels(directory)


def test_every_skipped_file_is_logged(directory, log_capture):
    day = directory / "day"
    (day / "notes.txt").write_text("notes")
    shutil.copy(day / "a.pcap", day / ".hidden.pcap")
    (day / "broken.pcap").symlink_to("missing")
    (day / "loop").symlink_to(directory)
    os.mkfifo(day / "pipe")
    with zipfile.ZipFile(day / "archive.zip", "w") as archive:
        archive.write(day / "a.pcap", "b.pcap")
    assert count_labels(directory) == {"benign": 6}
    for name in ("notes.txt", ".hidden.pcap", "broken.pcap", "loop", "pipe", "archive.zip/b.pcap"):
        assert f"skipping {day / name}: " in log_capture.text


def test_without_a_labels_file_a_capture_is_benign_and_the_log_says_so(directory, log_capture):
    assert count_labels(directory) == {"benign": 6}
    assert "counts as benign" in log_capture.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("other.pcap\tbenign", "has no row for .*a.pcap"),
        ("day/a.pcap\tbenign\n./day/a.pcap\tscan\t*\t*", "both benign and scan"),
        ("day/a.pcap\tflood\t10.0.0.1\t*\nday/a.pcap\tscan\t*\t10.0.0.9", "both flood and scan"),
        ("day/a.pcap\tflood\t10.0.0.1\t*\n\tscan\t10.0.0.2\t*", "family 'scan' and no file"),
        ("day/a.pcap\tmischief\t*\t*", "unknown label 'mischief'"),
        ("day/a.pcap\tscan\t10.0.0\t*", "the attacker of day/a.pcap is '10.0.0'"),
        ("day/a.pcap\tscan\t10.0.0.9\t10.0.0.1", "no flow from its attacker to its victim"),
    ],
)
def test_invalid_labels_are_rejected(rows, message, directory):
    (directory / "labels.tsv").write_text(HEADER + rows)
    with pytest.raises(FlowwardenError, match=message):
        count_labels(directory)


def test_a_duplicate_column_is_rejected(directory):
    (directory / "labels.tsv").write_text("file\tfamily\tFamily\nday/a.pcap\tscan\tbenign")
    with pytest.raises(FlowwardenError, match="column family twice"):
        count_labels(directory)


def test_rows_per_capture_limits_the_rows_of_a_capture(directory):
    generate_flows({"Benign": 30, "Bot": 10}).write_csv(directory / "rows.csv")
    assert len(load_rows(directory, rows_per_capture=4).rows.labels) == 30 + 10 + 4
