import errno
import os
import stat

import pytest

from flowwarden.common.errors import FlowwardenError
from flowwarden_trainer.lab.dataset import HEADER, Dataset

CAPTURE_NAME = "train/benign/scp_0.pcap.gz"
LABEL = {"kind": "benign", "tool": "scp", "seed": "0", "flows": "3"}
ROW = b"train/benign/scp_0.pcap.gz\tbenign\t-\t-\t-\t-\tscp\t0\t-\t3"


@pytest.fixture
def labels_path(tmp_path):
    return tmp_path / "labels.tsv"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_all_rows_of_one_capture_are_preserved_in_order(tmp_path, labels_path, newline):
    existing_rows = [b"z\xe9.pcap\tsweep\tscan", b"z\xe9.pcap\tport-scan\tscan"]
    labels_path.write_bytes(newline.join([HEADER, *existing_rows]))
    assert Dataset(tmp_path).add_capture(CAPTURE_NAME, b"packets", LABEL)
    assert labels_path.read_bytes().splitlines() == [HEADER, ROW, *existing_rows]
    assert (tmp_path / CAPTURE_NAME).read_bytes() == b"packets"


def test_labels_file_keeps_mode_and_owner(tmp_path, labels_path):
    labels_path.write_bytes(HEADER)
    labels_path.chmod(0o600)
    owner = (4000, 4001) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(labels_path, *owner)
    Dataset(tmp_path).add_capture(CAPTURE_NAME, b"packets", LABEL)
    metadata = labels_path.stat()
    assert (stat.S_IMODE(metadata.st_mode), metadata.st_uid, metadata.st_gid) == (0o600, *owner)


def test_unlabelled_capture_is_not_overwritten(tmp_path, labels_path):
    capture_path = tmp_path / CAPTURE_NAME
    capture_path.parent.mkdir(parents=True)
    capture_path.write_bytes(b"original")
    with pytest.raises(FileExistsError, match="has no row"):
        Dataset(tmp_path).add_capture(CAPTURE_NAME, b"packets", LABEL)
    assert capture_path.read_bytes() == b"original"
    assert not labels_path.exists()


def test_first_of_two_concurrent_recordings_is_kept(tmp_path, labels_path):
    first, second = Dataset(tmp_path), Dataset(tmp_path)
    assert first.add_capture(CAPTURE_NAME, b"first", LABEL)
    assert not second.add_capture(CAPTURE_NAME, b"second", LABEL | {"flows": "4"})
    assert (tmp_path / CAPTURE_NAME).read_bytes() == b"first"
    assert labels_path.read_bytes().splitlines() == [HEADER, ROW]


def test_failed_write_can_be_retried(tmp_path, monkeypatch):
    def raise_disk_full(_fd):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", raise_disk_full)
        Dataset(tmp_path).add_capture(CAPTURE_NAME, b"packets", LABEL)
    assert Dataset(tmp_path).add_capture(CAPTURE_NAME, b"packets", LABEL)


def test_labels_file_with_other_columns_is_rejected(tmp_path, labels_path):
    labels_path.write_text("file\tkind\nmine.pcap\tbenign\n")
    with pytest.raises(FlowwardenError, match="another directory"):
        Dataset(tmp_path).add_capture(CAPTURE_NAME, b"packets", LABEL)
    assert labels_path.read_text() == "file\tkind\nmine.pcap\tbenign\n"
