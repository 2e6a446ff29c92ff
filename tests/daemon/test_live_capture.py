import fcntl
import os
import struct
import sys
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.capture import libpcap
from flowwarden.capture.deduplication import Deduplicator
from flowwarden.capture.interfaces import get_interface_networks
from flowwarden.capture.live_source import LiveCapture, capture_packets
from flowwarden.common.errors import FlowwardenError
from flowwarden.decode.decoder import Decoder
from flowwarden.flows.cic_features import FEATURES, create_column_getter
from flowwarden.flows.meter import FlowMeter
from flowwarden.pipeline.batch_reader import read_flows
from flowwarden.schema.records import PACKET
from flowwarden.settings.schema import CaptureSettings
from namespaces import require_programs
from packets import ACK, build_connection, build_pcap, build_ping, build_tcp, build_udp

UNTIMED_COLUMNS = [feature.column for feature in FEATURES if not feature.unit.endswith(("µs", "/s"))]
CLIENT, SERVER = "127.0.0.1", "127.0.0.2"


def run_capture(network, settings, send_packets):
    """Run `send_packets` while capturing, and return the capture and all its packets."""
    with network.sensor_host.enter_namespace(), closing(LiveCapture(settings, Decoder())) as capture:
        send_packets()
        capture.stop()
        batches = []
        while capture.is_open:
            batches.append(capture.read_packets(1).copy())
    return capture, np.concatenate(batches)


def build_connections(count, client=CLIENT, server=SERVER):
    return [
        p for n in range(count) for p in build_connection(0, (client, 1024 + n), (server, 80), (n + 1, -1400))
    ]


def test_live_capture_gives_the_same_flows_as_the_file(network, tmp_path):
    for host, address in ((network.peer_host, "fd00::1"), (network.sensor_host, "fd00::2")):
        host.run_command("sh", "-c", "echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6")
        host.run_ip(f"address add {address}/64 dev eth0 nodad")
    tagged = [
        (0, frame[:12] + struct.pack(">HH", 0x8100, 7) + frame[12:])
        for _, frame in build_connections(5, "127.0.0.3")
    ]
    non_tcp = [(0, build_udp((CLIENT, 53), (SERVER, 53), 900)), (0, build_ping(CLIENT, SERVER))]
    packets = [
        (0, frame)
        for _, frame in build_connections(1000)
        + build_connections(20, "fd00::1", "fd00::2")
        + tagged
        + non_tcp
    ]
    (tmp_path / "sent.pcap").write_bytes(build_pcap(packets))
    settings = CaptureSettings(interfaces=["eth0"], filter="ether src 02:00:00:00:00:01")

    capture, live_packets = run_capture(network, settings, lambda: network.peer_host.send_packets(packets))

    meter = FlowMeter(4096)
    batches = [batch.flows.copy() for batch in chain(meter.add_packets(live_packets), meter.flush_flows())]
    get_live_column = create_column_getter(np.concatenate(batches))
    file_flows = np.concatenate(list(read_flows(tmp_path / "sent.pcap")))
    assert len(file_flows) > 1000
    assert np.concatenate(batches)["key"].tolist() == file_flows["key"].tolist()
    for column in UNTIMED_COLUMNS:
        assert np.array_equal(get_live_column(column), create_column_getter(file_flows)(column)), column
    assert capture.get_counters() == {
        "kernel_packets": len(packets),
        "kernel_drops": 0,
        "kernel_ifdrops": 0,
        "errors": 0,
    }


def test_ring_buffer_overflow_is_counted(network):
    packets = build_connections(1000)
    capture, live_packets = run_capture(
        network,
        CaptureSettings(interfaces=["eth0"], buffer_megabytes=1),
        lambda: network.peer_host.send_packets(packets),
    )
    assert 0 < capture.get_counters()["kernel_drops"] == len(packets) - len(live_packets)


@pytest.mark.parametrize(("settings", "count"), [({}, 1), ({"promiscuous": False}, 0)])
def test_capture_is_promiscuous_by_default(network, settings, count):
    with (
        network.sensor_host.enter_namespace(),
        closing(LiveCapture(CaptureSettings(interfaces=["eth0"], **settings), Decoder())),
    ):
        assert (
            f"promiscuity {count}"
            in network.sensor_host.run_command("ip", "-d", "link", "show", "eth0").stdout
        )


def test_a_bridge_and_its_port_count_a_packet_once_and_a_retransmission_twice(network):
    network.add_bridge()
    segment = (0, build_tcp((CLIENT, 1), (SERVER, 80), ACK, 100))
    packets = [*build_connections(50), segment, segment]
    capture, live_packets = run_capture(
        network, CaptureSettings(interfaces=["eth0", "br0"]), lambda: network.peer_host.send_packets(packets)
    )
    assert len(live_packets) == capture.duplicate_count == len(packets)


def test_the_two_directions_of_a_tap_are_merged_in_order(network):
    network.add_veth_pair("eth1")
    packets = [(0, build_udp((CLIENT, port), (SERVER, 53))) for port in range(1, 201)]

    def send_packets():
        for number, packet in enumerate(packets):
            network.peer_host.send_packets([packet], f"eth{number % 2}")

    # Nothing is read until the last packet is sent, and under load each packet can occupy a whole block.
    megabytes = len(packets) // 2 * libpcap.BLOCK_BYTES // 2**20 + 1
    settings = CaptureSettings(interfaces=["eth0", "eth1"], buffer_megabytes=megabytes)
    _, live_packets = run_capture(network, settings, send_packets)
    assert live_packets["key"]["source_port"].tolist() == list(range(1, 201))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=60), st.integers(1, 8))
def test_equal_packets_count_as_their_maximum_over_the_interfaces(observations, batch_size):
    packets = np.zeros(len(observations), PACKET)
    packets["fingerprint"] = [fingerprint for fingerprint, _ in observations]
    interface_indexes = np.array([index for _, index in observations], np.int32)
    deduplicator, kept_fingerprints = Deduplicator(Decoder().event_pool), []
    for offset in range(0, len(packets), batch_size):
        batch = slice(offset, offset + batch_size)
        unique_packets = deduplicator.remove_duplicates(packets[batch], interface_indexes[batch])
        kept_fingerprints += unique_packets["fingerprint"].tolist()
    for fingerprint in range(4):
        expected_count = max(observations.count((fingerprint, index)) for index in range(3))
        assert kept_fingerprints.count(fingerprint) == expected_count


def test_an_equal_packet_outside_the_window_is_not_a_duplicate():
    packets = np.zeros(2, PACKET)
    packets["time"] = 0, 5 * 10**6
    assert len(Deduplicator(Decoder().event_pool).remove_duplicates(packets, np.array([0, 1], np.int32))) == 2


def test_capture_packets_ends_on_time_and_rejects_an_absent_interface(network):
    with network.sensor_host.enter_namespace():
        batches = capture_packets(CaptureSettings(interfaces=["eth0"]), Decoder(), 0.3)
        count = len(next(batches))
        with pytest.raises(FlowwardenError, match="eth9: absent"):
            next(capture_packets(CaptureSettings(interfaces=["eth9"]), Decoder(), 1))
        assert count + sum(map(len, batches)) == 0


def test_interface_networks_are_those_of_the_named_interfaces(network):
    network.sensor_host.run_ip("link set lo up", "address add 198.51.100.7/28 dev eth0 label eth0:1")
    with network.sensor_host.enter_namespace():
        assert list(map(str, get_interface_networks(["eth0"]))) == ["10.99.0.0/24", "198.51.100.0/28"]
        assert "::1/128" in map(str, get_interface_networks(["lo"]))


def get_startup_error(network, tmp_path, *arguments, command_prefix=()):
    command = [
        *command_prefix,
        sys.executable,
        "-m",
        "flowwarden",
        "run",
        "--state-dir",
        tmp_path,
        *arguments,
    ]
    result = network.sensor_host.run_command(*command, check=False)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def test_a_bad_filter_is_reported(network, tmp_path):
    assert "'prot 80' does not work on eth0" in get_startup_error(
        network, tmp_path, "-i", "eth0", "--filter", "prot 80"
    )


@require_programs("setpriv")
def test_a_missing_permission_is_reported(network, tmp_path):
    assert "CAP_NET_RAW" in get_startup_error(
        network, tmp_path, "-i", "eth0", command_prefix=["setpriv", "--bounding-set=-net_raw"]
    )


@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="needs /dev/net/tun")
def test_unsupported_link_type_is_reported_and_other_interfaces_are_monitored(network, build_scan):
    tunsetiff, tunsetlink, iff_tun, arphrd_radiotap = 0x400454CA, 0x400454CD, 1, 803
    with network.sensor_host.enter_namespace(), Path("/dev/net/tun").open("r+b", buffering=0) as device:
        fcntl.ioctl(device, tunsetiff, struct.pack("16sH22x", b"mon0", iff_tun))
        fcntl.ioctl(device, tunsetlink, arphrd_radiotap)
        network.sensor_host.run_ip("link set mon0 up")
        daemon = network.start_daemon(["mon0", "eth0"])
        network.peer_host.send_packets(build_scan("127.0.0.9"))
        assert daemon.wait_for_alert("127.0.0.9")
        daemon.reload()
        (cause,) = daemon.get_report().failures
        assert "cannot capture on mon0" in cause and "radiotap" in cause
        assert (
            daemon.stderr_path.read_text().count("radiotap") == 1
            and "rejected" not in daemon.stderr_path.read_text()
        )


def test_interface_drop_counter_survives_a_reset_and_a_deletion(network):
    """A veth never drops, so libpcap reads the driver's counter from a substitute sysfs."""
    network.sensor_host.run_command(
        "sh", "-c", "mount -t tmpfs tmpfs /sys/class/net && mkdir -p /sys/class/net/eth0/statistics"
    )
    counter_path = Path(
        f"/proc/{network.sensor_host.pid}/root/sys/class/net/eth0/statistics/rx_missed_errors"
    )
    counter_path.write_text("100\n")
    daemon = network.start_daemon()
    for driver_count, expected_count in ((107, 7), (0, 7), (3, 10)):
        counter_path.with_name("next").write_text(f"{driver_count}\n")
        counter_path.with_name("next").replace(counter_path)
        assert daemon.get_report().counters["capture"]["kernel_ifdrops"] == expected_count
    counter_path.unlink()
    network.sensor_host.run_ip("link delete eth0")
    daemon.wait_for_message("will retry: absent")
    counters = daemon.stop()["capture"]
    assert (counters["kernel_ifdrops"], counters["kernel_drops"]) == (10, 0)


@given(st.integers(0, 2**32 - 1), st.integers(0, 2**31 - 1))
def test_counter_increase_allows_wraparound_and_ignores_a_decrease(previous, change):
    assert libpcap.get_counter_increase(previous, (previous + change) % 2**32) == change
    assert libpcap.get_counter_increase(previous, (previous - change) % 2**32) == 0


def test_a_missing_library_is_reported(monkeypatch):
    monkeypatch.setattr(libpcap, "LIBRARY_NAMES", ("libpcap-absent.so",))
    with pytest.raises(FlowwardenError, match="needs libpcap"):
        libpcap.load_library.__wrapped__()
