"""Measure the memory and the stored size of 1,000 devices with full baselines, after 3 and 30 days.

    python benchmarks/baseline_memory.py

Each device makes a connection of random sizes every 20 minutes, to one of 200 networks of its own.
"""

from ipaddress import ip_address

import numpy as np
import psutil
from baselines import create_detector

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.addresses import split_address
from flowwarden.common.memory import release_free_memory
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.common.time_units import MINUTE_US, get_wall_time_us
from flowwarden.schema.events import EventBatch
from flowwarden.schema.protocol_events import NO_PROTOCOL_EVENTS
from flowwarden.schema.protocols import TCP
from flowwarden.schema.records import CONNECTION_RECORD
from flowwarden.storage.profile_store import encode_profile

DEVICE_COUNT, STEP_US, STEPS_PER_DAY = 1000, 20 * MINUTE_US, 72
REPORT_STEPS = (3 * STEPS_PER_DAY, 30 * STEPS_PER_DAY)
ESTABLISHED = 4


def build_batch(device_count, time_us, random):
    numbers = np.arange(device_count, dtype=np.uint64)
    addresses, records = (
        np.zeros(device_count, NO_PROTOCOL_EVENTS.addresses.dtype),
        np.zeros(device_count, CONNECTION_RECORD),
    )
    key, stats = records["key"], records["stats"]
    addresses["time"] = records["time"] = stats["start"] = time_us
    addresses["mac"] = 0x001122000000 + numbers
    addresses["address"]["low"] = key["source"]["low"] = split_address(ip_address("10.0.0.2"))[1] + numbers
    networks = 200 * numbers + random.integers(200, size=device_count, dtype=np.uint64)
    key["destination"]["low"] = split_address(ip_address("20.0.0.1"))[1] + 256 * networks
    key["protocol"], key["destination_port"] = TCP, random.integers(1, 40, device_count)
    records["state"], records["is_final"], records["has_handshake"] = ESTABLISHED, 1, 1
    for side in ("client", "server"):
        totals = records[f"{side}_totals"]
        totals["packet_count"] = stats[side]["segment_count"] = 2 ** random.integers(8, size=device_count)
        totals["payload_bytes"] = stats[side]["payload_bytes"] = 2 ** random.integers(7, 20, device_count)
    return EventBatch(None, None, records, time_us, NO_PROTOCOL_EVENTS._replace(addresses=addresses))


def measure_resident_megabytes():
    release_free_memory()
    return psutil.Process().memory_info().rss / 1e6


def main():
    (site, detector), random = create_detector(load_bundle(DEFAULT_BUNDLE)), np.random.default_rng(0)
    start_us, initial_megabytes = get_wall_time_us(), 0
    for step in range(REPORT_STEPS[-1] + 1):
        batch = build_batch(DEVICE_COUNT if step else 1, start_us + step * STEP_US, random)
        site.process_batch(batch)
        detector.process_batch(batch)
        if not step:  # one device loads the code and the tables that do not depend on the number of devices
            encode_profile(site.baselines.take_changed_profiles(1)[0])
            initial_megabytes = measure_resident_megabytes()
        if step + 1 in REPORT_STEPS:  # a daemon would have stored the earlier hours long ago
            while site.baselines.take_changed_profiles(1):
                pass
        if step in REPORT_STEPS:
            sizes = []
            while profiles := site.baselines.take_changed_profiles(20):
                sizes += [len(encode_profile(profile)) for profile in profiles]
            print(
                f"day {step // STEPS_PER_DAY}: {len(sizes)} devices add "
                f"{measure_resident_megabytes() - initial_megabytes:.1f} MB of memory, with the inventory; "
                f"their stored profiles take {sum(sizes) / 1e6:.1f} MB"
            )


if __name__ == "__main__":
    main()
