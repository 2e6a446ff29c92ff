import errno
import json
import os
import tempfile
from contextlib import closing
from itertools import islice, takewhile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.outputs.log_reader import LogReader
from flowwarden.outputs.rotating_log import FILE_COUNT, RotatingLog, list_log_paths, open_log
from namespaces import read_records


def build_records(numbers, size=0):
    return [{"timestamp": "x" * size, "number": number} for number in numbers]


def encode_line(record):
    return json.dumps(record, separators=(",", ":")) + "\n"


def append_records(log, records):
    log.append_lines(map(encode_line, records))


@given(st.lists(st.lists(st.integers(0, 900), max_size=8), max_size=12))
def test_the_log_keeps_its_newest_records_complete_in_order_and_under_max_bytes(batches):
    with tempfile.TemporaryDirectory() as directory:
        log, written_lines = RotatingLog(Path(directory, "eve.json"), 5000), []
        for sizes in batches:
            batch = [
                record
                for index, size in enumerate(sizes)
                for record in build_records([len(written_lines) + index], size)
            ]
            append_records(log, batch)
            written_lines += [encode_line(record).rstrip().encode() for record in batch]
        assert sum(path.stat().st_size for path in Path(directory).iterdir()) <= 5000
        reader = LogReader(log.path)
        kept_lines = list(reader.read_forward())
        assert (
            kept_lines
            == written_lines[len(written_lines) - len(kept_lines) :]
            == list(filter(None, reader.read_backward()))[::-1]
        )
        assert len(kept_lines) >= min(len(written_lines), 5)
        for file, _ in reader.files:
            file.close()


@given(st.integers(1, len(encode_line(build_records([1])[0])) - 1), st.booleans())
def test_a_partial_last_line_is_removed(length, is_zero_filled):
    complete_line = encode_line(build_records([1])[0]).encode()
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(
            complete_line + (bytes(length) if is_zero_filled else complete_line[:length])
        )
        append_records(RotatingLog(Path(file.name), 10**6), build_records([2]))
        assert read_records(Path(file.name)) == build_records([1, 2])


def test_another_programs_unterminated_line_is_kept(tmp_path):
    (tmp_path / "notes").write_text("other text")
    os.close(open_log(tmp_path / "notes")[0])
    assert (tmp_path / "notes").read_text() == "other text\n"


def test_a_pipe_is_rejected_because_it_could_stall_the_sensor(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        open_log(tmp_path / "pipe")


def test_a_short_write_leaves_no_partial_line_and_queue_overflow_is_counted(tmp_path, monkeypatch):
    log = RotatingLog(tmp_path / "eve.json", 10**6)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, line, write=os.write: write(descriptor, line[:9]))
        append_records(log, build_records(range(1200)))
    assert (log.path.read_bytes(), log.lost_count, log.error) == (b"", 200, os.strerror(errno.ENOSPC))
    log.flush()
    assert (read_records(log.path), log.error) == (build_records(range(1000)), "")


def test_follow_reads_every_record_across_several_rotations(tmp_path):
    log = RotatingLog(tmp_path / "eve.json", 5000)
    append_records(log, build_records([0], 400))
    lines = LogReader(log.path).follow_log()
    append_records(log, build_records(range(1, 8), 400))
    assert list_log_paths(log.path)[3].exists()
    assert [next(lines) + b"\n" for _ in range(7)] == [
        encode_line(r).encode() for r in build_records(range(1, 8), 400)
    ]


@pytest.mark.parametrize("rotation_count", range(1, FILE_COUNT + 3))
def test_follow_reads_every_file_that_survives_a_burst_of_rotations(tmp_path, rotation_count):
    log, overruns = RotatingLog(tmp_path / "eve.json", FILE_COUNT), []  # one record per file
    append_records(log, build_records(range(-3, 1)))
    with closing(LogReader(log.path).follow_log(lambda: overruns.append(True))) as lines:
        for first in (1, 101):
            numbers = range(first, first + rotation_count)
            append_records(log, build_records(numbers))
            expected = build_records(numbers[-FILE_COUNT:])
            assert json.loads(next(lines)) == expected[0]
            assert list(map(json.loads, islice(lines, len(expected) - 1))) == expected[1:]
    assert bool(overruns) == (rotation_count >= FILE_COUNT)


def test_a_rotation_while_the_files_are_opened_repeats_no_record(tmp_path, monkeypatch):
    log, pending, open_path = RotatingLog(tmp_path / "eve.json", FILE_COUNT), build_records([2, 3]), Path.open
    append_records(log, build_records([0, 1]))

    def open_and_rotate(path, mode):
        file = open_path(path, mode)
        append_records(log, pending)
        pending.clear()
        return file

    monkeypatch.setattr(Path, "open", open_and_rotate)
    reader = LogReader(log.path)
    assert list(map(json.loads, reader.read_forward())) == build_records(range(4))
    for file, _ in reader.files:
        file.close()


def build_alerts(severities):
    return [{"severity": severity, "number": 10_000 + index} for index, severity in enumerate(severities)]


@given(st.lists(st.tuples(st.integers(1, 2), st.integers(0, 60)), max_size=20))
def test_rotation_discards_noise_before_worse_alerts_and_counts_it(runs):
    alerts = build_alerts(each for severity, noise_count in runs for each in [severity] + [3] * noise_count)
    with tempfile.TemporaryDirectory() as directory:
        log = RotatingLog(Path(directory, "eve.json"), 1500)  # 10 records per file
        append_records(log, alerts)
        paths = [path for path in reversed(list_log_paths(log.path)) if path.exists()]
        kept = [record for path in paths for record in read_records(path)]
        assert sum(path.stat().st_size for path in Path(directory).iterdir()) <= 1500
    assert kept == [alert for alert in alerts if alert["severity"] < 3 or alert in kept]
    assert kept[-10:] == alerts[-10:] and len(kept) + log.rotated_out_count == len(alerts)


def test_follow_does_not_repeat_an_alert_that_rotation_retained(tmp_path):
    log, alerts = RotatingLog(tmp_path / "eve.json", 1500), build_alerts([1] + [3] * 200)
    append_records(log, alerts[:1])
    with closing(LogReader(log.path).follow_log()) as lines:
        append_records(log, alerts[1:])
        records = list(takewhile(lambda record: record != alerts[-1], map(json.loads, lines)))
    numbers = [record["number"] for record in records]
    assert numbers == sorted(set(numbers)) and alerts[0] not in records
    assert read_records(list_log_paths(log.path)[-1])[0] == alerts[0]


def test_a_full_queue_loses_noise_before_a_worse_alert(tmp_path):
    log, alerts = RotatingLog(tmp_path / "eve.json", 10**6), build_alerts([3] * 1100 + [1, 3])
    log.path.mkdir()
    append_records(log, alerts)
    log.path.rmdir()
    log.flush()
    assert (read_records(log.path), log.lost_count) == ([*alerts[:999], alerts[1100]], 102)
