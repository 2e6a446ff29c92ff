"""SYN, UDP and ICMP floods. The source address is never spoofed."""

import socket
import struct
import time

from flowwarden_trainer.lab.context import ScenarioContext
from flowwarden_trainer.lab.hosts import add_firewall_rule
from flowwarden_trainer.lab.processes import append_log_line, run_command
from flowwarden_trainer.lab.recorder import ICMPV6, SYN, TCP, UDP
from flowwarden_trainer.lab.servers.web import start_website


def send_flood(context: ScenarioContext, protocol: str) -> None:
    rng = context.rng
    port = start_website(context).port if rng.draw_bool(0.7) else rng.draw_port(53)
    if protocol == "syn" and rng.draw_bool(0.6):
        add_firewall_rule("output", "tcp flags rst drop")  # leaves the server's connections half-open
    packet_count = rng.randint(3000, 5000)
    payload_size = 0 if protocol == "syn" else rng.draw_log_int(8, 1200)
    interval = 1 / rng.draw_log_uniform(400, 1500)
    if context.is_ipv6:
        _send_ipv6_flood(context, protocol, port, packet_count, payload_size, interval)
        return
    # hping3 exits with status 1 if it gets no reply, so its logged packet count verifies the run.
    options = f"--{protocol} -p {port} -d {payload_size} -c {packet_count} -i u{int(interval * 1e6)}"
    run_command(f"sh -c 'hping3 -q -n {options} {context.server_address} || true'")


def _send_ipv6_flood(
    context: ScenarioContext, protocol: str, port: int, packet_count: int, payload_size: int, interval: float
) -> None:
    """Send the packets from a raw socket, because hping3 does not support IPv6."""
    next_header, checksum_offset = {"syn": (TCP, 16), "udp": (UDP, 6), "icmp": (ICMPV6, 2)}[protocol]
    with socket.socket(socket.AF_INET6, socket.SOCK_RAW, next_header) as sender:
        if protocol != "icmp":
            sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_CHECKSUM, checksum_offset)
        start_time = time.monotonic()
        for index in range(packet_count):
            source_port, sequence_number = 2000 + index, context.rng.getrandbits(32)
            header = {
                "syn": struct.pack("!HHIIBBH4x", source_port, port, sequence_number, 0, 5 << 4, SYN, 512),
                "udp": struct.pack("!HHH2x", source_port, port, 8 + payload_size),
                "icmp": struct.pack("!B3xHH", 128, 1, index),
            }[protocol]
            sender.sendto(header + bytes(payload_size), (context.server_address, 0))
            time.sleep(max(0, start_time + index * interval - time.monotonic()))
    append_log_line(f"{packet_count} packets transmitted")
