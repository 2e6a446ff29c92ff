"""Recognise a change that many devices share, which is the network's and no compromise."""

import numpy as np

from flowwarden.common.time_units import MINUTE_US
from flowwarden.schema.arrays import Column, Mask, Records
from flowwarden.site.baselines.arrays import BaselineArrays
from flowwarden.site.baselines.records import LEARNING_SECONDS, MIN_VARIED_PEER_COUNT

MIN_SHARING_DEVICES = 3
_MIN_UPSET_SHARE = 0.25
_EVENT_WINDOW_US = 10 * MINUTE_US


def find_shared_rows(deviations: Records, arrays: BaselineArrays, row: int) -> list[int]:
    """Return the deviations with the new peer of `row`, if enough devices use that peer, and else none."""
    peer_key, slot = int(deviations[row]["peer_key"]), deviations[row]["slot"]
    # A site that laptops visit is no excuse for a camera.
    is_counted = _select_steady_devices(arrays) | (
        arrays.baselines["new_peer_count"][slot] >= MIN_VARIED_PEER_COUNT
    )
    is_counted &= arrays.states["serial"] != 0
    rows: Column = np.flatnonzero(deviations["peer_key"] == peer_key)
    candidates = deviations[rows]
    is_active = candidates["serial"] == arrays.states["serial"][candidates["slot"]]
    rows = rows[is_active & is_counted[candidates["slot"]] & (candidates["is_reported"] == 0)]
    slots = set(deviations["slot"][rows].tolist())
    slots.update(each for each in arrays.list_knowing_slots(peer_key) if is_counted[each])
    return rows.tolist() if len(slots) >= MIN_SHARING_DEVICES else []


def is_network_event(arrays: BaselineArrays, now_us: int) -> bool:
    """Return whether many devices have just lost a usual peer, or turned to a new one."""
    is_counted = _select_steady_devices(arrays) & (arrays.baselines["clock"] >= LEARNING_SECONDS)
    upset_count = np.count_nonzero(arrays.states["last_upset_us"][is_counted] > now_us - _EVENT_WINDOW_US)
    return bool(upset_count >= max(MIN_SHARING_DEVICES, _MIN_UPSET_SHARE * np.count_nonzero(is_counted)))


def _select_steady_devices(arrays: BaselineArrays) -> Mask:
    mask: Mask = arrays.baselines["new_peer_count"] < MIN_VARIED_PEER_COUNT
    return mask
