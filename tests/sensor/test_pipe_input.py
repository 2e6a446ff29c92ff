"""Captures that arrive through a pipe, which may stay open."""

import json
import select
import signal
import subprocess
import sys
from compression import bz2, gzip, lzma, zstd
from contextlib import contextmanager
from itertools import count, islice

import pytest

from flowwarden.capture.capture_set import CaptureSet
from flowwarden.capture.stream_merge import Heartbeat, merge_streams
from flowwarden.decode.decoder import Decoder
from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from packets import build_pcap, build_udp
from sensor_runner import load_default_bundle, write_temporary_capture
from traffic import IPV4, build_port_scan

TIMEOUT_SECONDS = 60


@contextmanager
def start_command(*arguments):
    command = [sys.executable, "-m", "flowwarden", *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def write_past_pipe_capacity(process, packets):
    """Return once the process is reading. The padding is one frame without IP."""
    process.stdin.write(build_pcap([(0, bytes(2**17)), *packets]))


@pytest.mark.parametrize("module", [bz2, lzma, zstd], ids=lambda module: module.__name__)
def test_compressed_standard_input_is_read(module):
    with start_command("analyze", "-") as process:
        content = module.compress(build_pcap(build_port_scan(IPV4)))
        output, errors = process.communicate(content, TIMEOUT_SECONDS)
    assert (process.returncode, errors) == (0, b"") and b"Found: 1 scan" in output


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_an_idle_pipe_reports_unanswered_probes(compress):
    """Only a running clock shows that the probes get no answer."""
    with start_command("analyze", "--json", "-") as process:
        process.stdin.write(compress(build_pcap(build_port_scan(IPV4, ports=range(1, 41), answered=False))))
        assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0]
        assert json.loads(process.stdout.readline())["src_ip"] == IPV4.attacker


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_flushes_the_alerts_and_the_summary(signal_number):
    with start_command("analyze", "-") as process:
        write_past_pipe_capacity(process, build_port_scan(IPV4, ports=range(1, 41), answered=False))
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) == 128 + signal_number
        output = process.stdout.read()
        assert b"Found: 1 scan" in output and b"41 packets" in output
        assert process.stderr.read() == b""


def test_sigterm_keeps_the_flows_of_a_pipe(tmp_path):
    with start_command("flows", "-", "-o", tmp_path / "flows.csv") as process:
        write_past_pipe_capacity(process, build_port_scan(IPV4, ports=range(1, 41)))
        process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM
    assert len((tmp_path / "flows.csv").read_text().splitlines()) == 41


def test_a_stalled_writer_does_not_change_packet_intervals():
    def stall_after_first_packet(captures):
        (packets,) = captures
        yield packets[:1]
        yield Heartbeat(int(packets["time"][0]) + 1_500_000)
        yield packets[1:]

    durations = []
    sensor = Sensor(
        SensorConfig(load_default_bundle(), Settings()),
        on_batch=lambda batch: durations.extend(batch.flows["iat"]["sum"].tolist()),
    )
    frames = [build_udp((IPV4.attacker, 1000), (IPV4.victim, port)) for port in (1, 2, 2)]
    with write_temporary_capture(list(zip((0, 0.25, 1), frames, strict=True))) as path:
        list(replay_captures([path], sensor, stall_after_first_packet))
    assert durations == [0, 750_000]


def test_an_idle_stream_does_not_delay_another():
    with write_temporary_capture(build_port_scan(IPV4)) as path:
        (packets,) = CaptureSet([path], Decoder())
    idle_stream = map(Heartbeat, count(int(packets["time"][0]), 250_000))
    items = islice(merge_streams([(0, idle_stream), (0, iter([packets]))]), 50)
    assert sum(len(item) for item in items if not isinstance(item, Heartbeat)) == len(packets)
