"""One attack of each kind, as a function of `Hosts`, and helpers for the detector tests."""

import random
from dataclasses import replace
from datetime import datetime

import msgspec
import numpy as np
import pytest

from packets import (
    START_SECONDS,
    SYN,
    build_connection,
    build_ethernet,
    build_ip,
    build_ping,
    build_tcp,
    build_udp,
)
from sensor_runner import load_default_bundle
from traffic import (
    IPV4,
    IPV6,
    build_flood,
    build_password_guessing,
    build_port_scan,
    build_slow_connections,
    build_sweep,
)

ATTACKS = {
    "scan": build_port_scan,
    "sweep": lambda hosts: build_sweep(hosts, build_ping),
    "protocol scan": lambda hosts: [
        (n / 10, build_ethernet(build_ip(hosts.attacker, hosts.victim, n, bytes(20)))) for n in range(64, 128)
    ],
    "flood": lambda hosts: build_flood(
        lambda n: build_tcp((hosts.attacker, 1024 + n), (hosts.victim, 80), SYN)
    ),
    "slow connections": lambda hosts: build_slow_connections(hosts, 60),
    "password guessing": build_password_guessing,
    "guessing in one connection": lambda hosts: build_connection(
        0,
        (hosts.attacker, 40000),
        (hosts.victim, 6379),
        [size for n in range(100) for size in (25 + n % 7, -64)],
    ),
}


def get_seconds_to_alert(result):
    return datetime.fromisoformat(result.alerts[0]["timestamp"]).timestamp() - START_SECONDS


def build_constant_bundle(family=None, logit=20.0, anomaly_threshold=1.0):
    """Return the default bundle, with a flow classifier that outputs `logit` for `family`, and else 0."""
    bundle = load_default_bundle()
    model = bundle.models["flow"]
    logits = np.zeros(len(model.spec.classes), np.float32)
    logits[model.spec.families.index(family) + 1 if family else 0] = logit
    spec = msgspec.structs.replace(model.spec, anomaly_threshold=anomaly_threshold)
    model = replace(model, spec=spec, classifier=lambda rows: np.tile(logits, (len(rows), 1)))
    return replace(bundle, models=bundle.models | {"flow": model})


def build_dns_lookups(count, seed=0):
    rng, packets = random.Random(seed), []
    for index in range(count):
        endpoints = ("192.168.1.9", 20000 + index), ("192.168.1.1", 53)
        packets += [
            (index, build_udp(*endpoints, rng.randint(25, 70))),
            (index + rng.uniform(0.001, 0.2), build_udp(*endpoints[::-1], rng.randint(60, 500))),
        ]
    return packets


for_each_ip_version = pytest.mark.parametrize("hosts", [IPV4, IPV6], ids=["IPv4", "IPv6"])
