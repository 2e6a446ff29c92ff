"""Convert a baseline to and from the `DeviceProfile` that is stored and displayed."""

from collections.abc import Iterator

import numpy as np

from flowwarden.common.addresses import IPAddress, join_address
from flowwarden.common.time_units import HOUR_US, SECOND_US
from flowwarden.schema.arrays import Column
from flowwarden.schema.device_profiles import DeviceProfile, HourlyTraffic, PeerUsage, ServiceUsage
from flowwarden.site.baselines.arrays import BaselineArrays, unpack_volume
from flowwarden.site.baselines.records import (
    LEARNING_SECONDS,
    MIN_VARIED_PEER_COUNT,
    SERVICE_SERVER_BIT,
)

STORED_FORMAT = b"\x01"


def build_profile(arrays: BaselineArrays, slot: int, device_id: str) -> DeviceProfile:
    baseline = arrays.baselines[slot]
    # Unused rows may hold an earlier device's data.
    arrays.peers[slot][baseline["peer_keys"] == 0] = np.zeros((), arrays.peers.dtype)
    arrays.exemplars[slot, baseline["exemplar_count"] :] = 0
    hours, state = list(_iterate_hours(baseline)), arrays.states[slot]
    first_hour, state["taken_hour"] = (
        min(state["taken_hour"], baseline["current_hour"]),
        baseline["current_hour"],
    )
    return DeviceProfile(
        device_id=device_id,
        remaining_learning_us=int(max(LEARNING_SECONDS - baseline["clock"], 0) * SECOND_US),
        has_varied_peers=bool(baseline["new_peer_count"] >= MIN_VARIED_PEER_COUNT),
        peers=_list_peers(arrays.peers[slot][baseline["peer_keys"] != 0]),
        services=_list_services(baseline),
        traffic=[
            HourlyTraffic(start_us=hour * HOUR_US, sent_bytes=sent, received_bytes=received)
            for hour, sent, received in hours
            if hour >= first_hour
        ],
        usual_hourly_sent_bytes=_compute_median([sent for _, sent, _ in hours]),
        usual_hourly_received_bytes=_compute_median([received for *_, received in hours]),
        baseline=STORED_FORMAT + b"".join(row.tobytes() for row in _list_stored_rows(arrays, slot)),
    )


def restore_baseline(arrays: BaselineArrays, slot: int, data: bytes) -> bool:
    """Copy `DeviceProfile.baseline` into `slot`. Return False if it has another format."""
    rows, offset = _list_stored_rows(arrays, slot), len(STORED_FORMAT)
    if not data.startswith(STORED_FORMAT) or len(data) != offset + sum(row.nbytes for row in rows):
        return False
    for row in rows:
        row[:] = np.frombuffer(data, np.uint8, len(row), offset)
        offset += len(row)
    baseline = arrays.baselines[slot]
    arrays.states[slot]["has_reports"] = arrays.reports[slot]["peer_key"].any()
    return bool(0 <= baseline["clock"] < 2**32 and baseline["exemplar_count"] <= arrays.exemplars.shape[1])


def parse_label_address(label: Column) -> IPAddress:
    return join_address(*np.frombuffer(label.tobytes(), np.uint64, 2).tolist())


def pack_label_name(name: str, size: int) -> Column:
    """A long name keeps its end, which names its owner."""
    text = name.encode()
    return np.frombuffer(
        (text if len(text) <= size else b"..." + text[3 - size :]).ljust(size, b"\0"), np.uint8
    )


def _format_label(label: Column, has_name: bool) -> str:
    return label.tobytes().rstrip(b"\0").decode() if has_name else str(parse_label_address(label))


def _list_stored_rows(arrays: BaselineArrays, slot: int) -> list[Column]:
    stored = (arrays.baselines, arrays.peers, arrays.reports, arrays.exemplars)
    return [array[slot : slot + 1].view(np.uint8).ravel() for array in stored]


def _list_peers(peers: Column) -> list[PeerUsage]:
    """The most traffic first."""
    rows = peers.tolist()
    usages = [
        PeerUsage(
            name=_format_label(label, has_name),
            connection_count=connection_count,
            sent_bytes=int(sent_bytes),
            received_bytes=int(received_bytes),
            last_seen_us=last_seen_seconds * SECOND_US,
        )
        for sent_bytes, received_bytes, connection_count, last_seen_seconds, *_, has_name, label in rows
    ]
    return sorted(usages, key=lambda usage: -(usage.sent_bytes + usage.received_bytes))


def _list_services(baseline: np.void) -> list[ServiceUsage]:
    """The most connections first."""
    rows = zip(baseline["service_counts"].tolist(), baseline["service_keys"].tolist(), strict=True)
    return [
        ServiceUsage(
            protocol=key >> 16 & 0xFF,
            port=key & 0xFFFF,
            is_server=bool(key & SERVICE_SERVER_BIT),
            connection_count=count,
        )
        for count, key in sorted(rows, reverse=True)
        if key
    ]


def _iterate_hours(baseline: np.void) -> Iterator[tuple[int, int, int]]:
    """Yield each hour with traffic, oldest first, with its sent and received bytes."""
    sent, received = (
        [*map(unpack_volume, baseline[name].tolist())] for name in ("hourly_sent", "hourly_received")
    )
    index = baseline["current_hour"] % len(sent)
    sent[index], received[index] = baseline["current_sent_bytes"], baseline["current_received_bytes"]
    latest_hour = int(baseline["latest_hour"])
    for hour in range(max(latest_hour + 1 - len(sent), 0), latest_hour + 1):
        index = hour % len(sent)
        if sent[index] or received[index]:
            yield hour, round(sent[index]), round(received[index])


def _compute_median(values: list[int]) -> int:
    return sorted(values)[len(values) // 2] if values else 0
