"""Write the demo capture: a generated day of a small home, with lab runs moved onto its devices.

The camera starts to beacon after it was learned. Later a new device scans the NAS and guesses its password,
and an outside host holds its connections open. No model was trained on `lab-runs.pcap.gz`.
"""

import gzip
import random
import struct
from pathlib import Path
from typing import NamedTuple

from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.dns import DNS, DNSQR, DNSRR
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import ARP, Ether
from scapy.utils import mac2str, rdpcap

from flowwarden.common.resources import DEMO_CAPTURE

START_SECONDS, HOUR = 1_798_761_600, 3600
DURATION = 20 * HOUR
BEACON_START, INTRUDER_START = 14 * HOUR + 300, 17 * HOUR + 1200
BEACON_PEER, OUTSIDE_ATTACKER = "203.0.113.9", "198.51.100.23"
BROADCAST_MAC = "ff:ff:ff:ff:ff:ff"


class Routine(NamedTuple):
    domain: str
    address: str
    period_seconds: int
    sent_bytes: int
    received_bytes: int


class Host(NamedTuple):
    name: str
    mac: str
    address: str
    routines: tuple[Routine, ...] = ()


ROUTER = Host("router", "50:c7:bf:10:20:01", "192.168.1.1")
CAMERA = Host(
    "porch-cam",
    "24:6f:28:3a:71:0c",
    "192.168.1.21",
    (
        Routine("api.camcloud.example", "192.0.2.10", 420, 900, 4200),
        Routine("clips.camstore.example", "192.0.2.40", 4000, 42000, 3000),
        Routine("firmware.cammaker.example", "192.0.2.77", 14000, 700, 5200),
    ),
)
NAS = Host(
    "nas",
    "00:11:32:8e:44:d2",
    "192.168.1.10",
    (Routine("ddns.nasmaker.example", "192.0.2.90", 900, 800, 3600),),
)
LAPTOP = Host(
    "work-laptop",
    "3c:22:fb:61:9d:07",
    "192.168.1.50",
    (
        Routine("imap.mailhost.example", "192.0.2.120", 700, 1500, 9000),
        Routine("www.news.example", "192.0.2.130", 3000, 3000, 60000),
    ),
)
DEVICES = (
    CAMERA,
    NAS,
    LAPTOP,
    Host(
        "thermostat",
        "18:b4:30:5c:0e:93",
        "192.168.1.22",
        (Routine("iot.heating.example", "192.0.2.150", 600, 600, 2900),),
    ),
    Host(
        "kitchen-speaker",
        "48:a6:b8:27:c5:1e",
        "192.168.1.23",
        (Routine("radio.music.example", "192.0.2.160", 900, 1200, 14000),),
    ),
    Host(
        "living-room-tv",
        "a8:23:fe:90:12:6b",
        "192.168.1.24",
        (Routine("guide.tvmaker.example", "192.0.2.170", 1200, 1100, 20000),),
    ),
)
INTRUDER = Host("raspberrypi", "e4:5f:01:7b:33:a8", "192.168.1.66")
MACS = {host.address: host.mac for host in (ROUTER, INTRUDER, *DEVICES)}

# By each lab run's client: the new client, the new server port, and the start time.
LAB_RUNS = {
    "10.1.226.36": (LAPTOP.address, None, 2 * HOUR),
    "10.1.217.240": (LAPTOP.address, None, 3 * HOUR),
    "10.1.162.12": (LAPTOP.address, None, 4 * HOUR),
    "10.1.82.118": (LAPTOP.address, None, 5 * HOUR),
    "10.1.97.139": (INTRUDER.address, None, INTRUDER_START + 600),
    "10.1.211.26": (INTRUDER.address, 22, INTRUDER_START + 900),
    "fd00:1:ea::7b": (OUTSIDE_ATTACKER, 80, 10 * HOUR),
}

rng = random.Random(1)
records: list[tuple[float, bytes, int]] = []


def add_packet(time, source, destination, transport, payload_length=0):
    """The payload is left out of the capture."""
    link = Ether(src=MACS.get(source, ROUTER.mac), dst=MACS.get(destination, ROUTER.mac))
    frame = bytes(
        link / IP(src=source, dst=destination, len=20 + len(transport) + payload_length) / transport
    )
    records.append((time, frame, len(frame) + payload_length))


def add_frame(time, frame):
    records.append((time, bytes(frame), len(frame)))


def add_lease(time, host):
    request = BOOTP(chaddr=mac2str(host.mac)) / DHCP(
        options=[
            ("message-type", "request"),
            ("requested_addr", host.address),
            ("hostname", host.name),
            "end",
        ]
    )
    options = [(name, ROUTER.address) for name in ("server_id", "router", "name_server")]
    reply = BOOTP(op=2, chaddr=mac2str(host.mac), yiaddr=host.address)
    reply /= DHCP(options=[("message-type", "ack"), *options, "end"])
    broadcast = Ether(src=host.mac, dst=BROADCAST_MAC)
    add_frame(time, broadcast / IP(src="0.0.0.0", dst="255.255.255.255") / UDP(sport=68, dport=67) / request)
    add_packet(time + 0.01, ROUTER.address, host.address, UDP(sport=67, dport=68) / reply)
    add_frame(time + 0.2, broadcast / ARP(hwsrc=host.mac, psrc=host.address, pdst=ROUTER.address))
    answer = ARP(op=2, hwsrc=ROUTER.mac, psrc=ROUTER.address, hwdst=host.mac, pdst=host.address)
    add_frame(time + 0.201, Ether(src=ROUTER.mac, dst=host.mac) / answer)


def add_lookup(time, host, routine):
    port, question = rng.randrange(32768, 61000), DNSQR(qname=routine.domain)
    response = DNS(qr=1, qd=question, an=DNSRR(rrname=routine.domain, ttl=14400, rdata=routine.address))
    add_packet(time, host.address, ROUTER.address, UDP(sport=port, dport=53) / DNS(qd=question))
    add_packet(time + 0.01, ROUTER.address, host.address, UDP(sport=53, dport=port) / response)


def add_connection(time, client, server, server_port, sent_bytes, received_bytes):
    endpoints, sequences = ((client, rng.randrange(32768, 61000)), (server, server_port)), [0, 0]
    segments = [(0, "S", 0), (1, "SA", 0), (0, "A", 0)]
    for sender, size in ((0, sent_bytes), (1, received_bytes)):
        segments += [(sender, "PA", min(size - offset, 7000)) for offset in range(0, size, 7000)]
    for index, (sender, flags, size) in enumerate([*segments, (0, "FA", 0), (1, "FA", 0), (0, "A", 0)]):
        (source, source_port), (destination, destination_port) = endpoints[sender], endpoints[1 - sender]
        header = TCP(
            sport=source_port,
            dport=destination_port,
            flags=flags,
            seq=sequences[sender],
            ack=sequences[1 - sender],
            chksum=0,
        )
        add_packet(time + 0.02 * index, source, destination, header, size)
        sequences[sender] += size or flags != "A"


def add_routine(host, routine):
    time, next_lookup_time = rng.uniform(60, 600), 0
    while time < DURATION:
        if time >= next_lookup_time:
            add_lookup(time - 0.05, host, routine)
            next_lookup_time = time + 4 * HOUR
        sizes = (
            round(size * rng.uniform(0.8, 1.25)) for size in (routine.sent_bytes, routine.received_bytes)
        )
        add_connection(time, host.address, routine.address, 443, *sizes)
        time += routine.period_seconds * rng.uniform(0.5, 1.5)


def add_lab_runs():
    first_times = {}
    for packet in rdpcap(str(Path(__file__).with_name("lab-runs.pcap.gz"))):
        network, header = packet.payload, packet[TCP]
        is_request = network.src in LAB_RUNS
        lab_client = network.src if is_request else network.dst
        client, port, start_time = LAB_RUNS[lab_client]
        if port:
            setattr(header, "dport" if is_request else "sport", port)
        time = start_time + float(packet.time - first_times.setdefault(lab_client, packet.time))
        source, destination = (client, NAS.address) if is_request else (NAS.address, client)
        add_packet(time, source, destination, header, packet.wirelen - len(packet))


def write_capture():
    parts = [struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)]
    for time, frame, wire_length in sorted(records):
        timestamp = divmod(START_SECONDS * 10**6 + round(time * 10**6), 10**6)
        parts += [struct.pack("<IIII", *timestamp, len(frame), wire_length), frame]
    DEMO_CAPTURE.write_bytes(gzip.compress(b"".join(parts), mtime=0))


for index, device in enumerate(DEVICES):
    add_lease(index * 7, device)
    for device_routine in device.routines:
        add_routine(device, device_routine)
for beacon_time in range(BEACON_START, BEACON_START + HOUR, 60):
    add_connection(beacon_time + rng.uniform(0, 1), CAMERA.address, BEACON_PEER, 8080, 212, 96)
add_lease(INTRUDER_START, INTRUDER)
add_lab_runs()
write_capture()
