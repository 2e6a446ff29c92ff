"""Truncates frames to their headers, and records complete flows up to the limits of a run."""

import gzip
import struct
from dataclasses import dataclass
from typing import NamedTuple

ETHERNET_HEADER_LENGTH = 14
ETHERTYPE_IPV4, ETHERTYPE_IPV6 = b"\x08\x00", b"\x86\xdd"
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
FIN, SYN, RST = 0x01, 0x02, 0x04
ECHO_TYPES = {ICMP: (0, 8), ICMPV6: (128, 129)}
MIN_ICMPV6_CONTROL_TYPE = 130  # MLD and NDP types start here
TIMESTAMP_OPTION = b"\x08\x0a"
PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)

type FlowKey = tuple[int | bytes, ...]


@dataclass(frozen=True)
class RecordingLimits:
    """New flows are recorded until any maximum is reached. Open flows then continue for `grace_seconds`."""

    max_flows: int
    max_packets: int
    max_seconds: float
    grace_seconds: float


class PacketHeaders(NamedTuple):
    data: bytes
    flow_key: FlowKey | None  # equal in both directions; None for an ICMP error
    tcp_flags: int
    path_id: int  # 0 to 255, equal for all packets between two addresses


def parse_headers(frame: bytes) -> PacketHeaders | None:
    """Parse `frame` through its transport header. Return None for control traffic such as ARP and NDP.

    Checksums, IPv4 identification fields and TCP timestamps are zeroed: no detector reads them, and
    they would be a third of the compressed file.
    """
    data = bytearray(frame[:128])
    if frame[12:14] == ETHERTYPE_IPV4:
        protocol, source, destination = frame[23], frame[26:30], frame[30:34]
        offset = ETHERNET_HEADER_LENGTH + 4 * (frame[ETHERNET_HEADER_LENGTH] & 15)
        data[18:20] = data[24:26] = bytes(2)
    elif frame[12:14] == ETHERTYPE_IPV6:
        protocol, source, destination, offset = frame[20], frame[22:38], frame[38:54], 54
    else:
        return None

    tcp_flags, header_length = 0, 8
    endpoints = source + frame[offset : offset + 2], destination + frame[offset + 2 : offset + 4]
    flow_key: FlowKey | None = (protocol, *sorted(endpoints))
    if protocol == TCP:
        tcp_flags, header_length = frame[offset + 13], 4 * (frame[offset + 12] >> 4)
        checksum_offset = offset + 16
        option_offset = offset + (26 if tcp_flags & SYN else 22)  # where Linux puts the timestamp option
        if frame.startswith(TIMESTAMP_OPTION, option_offset, offset + header_length - 8):
            data[option_offset + 2 : option_offset + 10] = bytes(8)
    elif protocol == UDP:
        checksum_offset = offset + 6
    elif protocol == ICMP or (protocol == ICMPV6 and frame[offset] < MIN_ICMPV6_CONTROL_TYPE):
        is_echo, checksum_offset = frame[offset] in ECHO_TYPES[protocol], offset + 2
        id_and_sequence = frame[offset + 4 : offset + 8]
        flow_key = (protocol, *sorted((source, destination)), id_and_sequence) if is_echo else None
    else:
        return None
    data[checksum_offset : checksum_offset + 2] = bytes(2)
    path_id = source[-1] ^ destination[-1]
    return PacketHeaders(bytes(data[: offset + header_length]), flow_key, tcp_flags, path_id)


class Recorder:
    def __init__(self, limits: RecordingLimits, now: float) -> None:
        self.limits = limits
        self.packets: list[tuple[float, int, bytes]] = []  # timestamp, original length, headers
        self._open_directions: dict[FlowKey | None, set[int]] = {}  # those without a FIN or RST so far
        self._open_flow_count = 0
        self._limit_time = now + limits.max_seconds

    @property
    def flow_count(self) -> int:
        return len(self._open_directions)

    def add_packet(
        self, timestamp: float, direction: int, headers: PacketHeaders, original_length: int
    ) -> None:
        if headers.flow_key is not None and headers.flow_key not in self._open_directions:
            if self.is_limit_reached(timestamp):
                return
            self._open_directions[headers.flow_key] = {0, 1}
            self._open_flow_count += 1
        self.packets.append((timestamp, original_length, headers.data))
        if headers.tcp_flags & (FIN | RST) and (directions := self._open_directions[headers.flow_key]):
            directions -= {0, 1} if headers.tcp_flags & RST else {direction}
            self._open_flow_count -= not directions
        if self._is_count_limit_reached():
            self._limit_time = min(self._limit_time, timestamp)

    def is_limit_reached(self, now: float) -> bool:
        return self._is_count_limit_reached() or now >= self._limit_time

    def is_hard_limit_reached(self, now: float) -> bool:
        """Return whether the recording must stop even if flows are still open."""
        is_grace_expired = now >= self._limit_time + self.limits.grace_seconds
        return is_grace_expired or len(self.packets) >= 2 * self.limits.max_packets

    def is_complete(self, now: float) -> bool:
        return self.is_limit_reached(now) and not self._open_flow_count

    def encode_capture(self) -> bytes:
        """Return the packets as a gzip-compressed pcap file, sorted by timestamp."""
        records = (
            struct.pack("<IIII", *divmod(int(timestamp * 1e6), 1_000_000), len(data), original_length) + data
            for timestamp, original_length, data in sorted(self.packets, key=lambda packet: packet[0])
        )
        return gzip.compress(PCAP_HEADER + b"".join(records), mtime=0)

    def _is_count_limit_reached(self) -> bool:
        return self.flow_count >= self.limits.max_flows or len(self.packets) >= self.limits.max_packets
