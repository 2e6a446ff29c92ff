"""Repair the timestamps of recorded packets: correct outliers, and sort packets that are slightly late."""

import time
from collections import deque
from collections.abc import Callable, Iterable

import cython
import numpy as np
from cython.cimports.flowwarden.capture.time_order import TimeView
from cython.cimports.flowwarden.schema.records import SECOND_US

from flowwarden.capture.stream_merge import Heartbeat, PacketStream
from flowwarden.schema.arrays import Records

# A larger step backwards is an outlier or a clock step.
REORDER_WINDOW_US = cython.declare(cython.longlong, 2 * SECOND_US)
NO_TIME = cython.declare(cython.longlong, -1)
MAX_BUFFERED_PACKETS = 65536
# Some packets carry kilobytes of protocol events.
MAX_EVENT_BYTES, MIN_BUFFERED_PACKETS = 16 << 20, 4096


def correct_outliers(batches: Iterable[Records], is_live: bool = False) -> PacketStream:
    """Give a neighbor's time to each single packet that is far out of order.

    With `is_live`, each empty batch yields a heartbeat.
    """
    previous_us: cython.longlong = NO_TIME
    deferred: Records | None = None  # one packet after a jump, which only the next packet can confirm
    arrival_time = 0.0
    for packets in batches:
        if len(packets):
            if deferred is not None:
                correct_times(deferred["time"], previous_us, packets["time"][0])
                previous_us = deferred["time"][0]
                yield deferred
            if correct_times(packets["time"], previous_us, NO_TIME):
                packets, deferred = packets[: len(packets) - 1], packets[len(packets) - 1 :]
            else:
                deferred = None
        elif is_live:
            now_us = previous_us + int((time.monotonic() - arrival_time) * SECOND_US)
            if deferred is not None and (
                previous_us == NO_TIME or previous_us <= deferred["time"][0] <= now_us + REORDER_WINDOW_US
            ):
                packets, deferred = deferred, None  # the elapsed time confirms the jump
            elif previous_us != NO_TIME:
                yield Heartbeat(now_us)
        if len(packets):
            previous_us, arrival_time = get_last_time(packets), time.monotonic()
            yield packets
    if deferred is not None:
        deferred["time"] = max(deferred["time"][0], previous_us)
        yield deferred


@cython.cfunc
def correct_times(times: TimeView, previous_us: cython.longlong, next_us: cython.longlong) -> cython.bint:
    """Take the times before and after `times`. Return whether the last packet requires `next_us`."""
    count: cython.Py_ssize_t = len(times)
    i: cython.Py_ssize_t
    for i in range(count):
        time_us: cython.longlong = times[i]
        if previous_us == NO_TIME or not -REORDER_WINDOW_US <= time_us - previous_us <= REORDER_WINDOW_US:
            following_us: cython.longlong = times[i + 1] if i + 1 < count else next_us
            if following_us == NO_TIME:
                return True
            is_out_of_order = time_us < previous_us or time_us > following_us + REORDER_WINDOW_US
            if is_out_of_order and following_us >= previous_us - REORDER_WINDOW_US:
                times[i] = time_us = following_us if previous_us == NO_TIME else previous_us
        previous_us = time_us
    return False


def sort_packets(stream: PacketStream, get_event_bytes: Callable[[], int] = int) -> PacketStream:
    """Delay packets by the reorder window, and sort them within it. Sorted batches are not copied."""
    buffered: deque[Records] = deque()
    buffered_count = 0
    latest_us: cython.longlong = NO_TIME
    cutoff_us: cython.longlong
    for item in stream:
        if isinstance(item, Heartbeat):
            cutoff_us = item.time_us - REORDER_WINDOW_US
        else:
            while len(item):
                count, is_sorted = scan_order(item["time"], latest_us)
                if not count:  # a clock step: packets are not sorted across it
                    yield from buffered
                    buffered, buffered_count, latest_us = deque(), 0, NO_TIME
                    continue
                buffered.append(item[:count] if is_sorted else _merge_with_tail(buffered, item[:count]))
                buffered_count += count
                item, latest_us = item[count:], get_last_time(buffered[len(buffered) - 1])
            cutoff_us = latest_us - REORDER_WINDOW_US
        limit = MAX_BUFFERED_PACKETS if get_event_bytes() < MAX_EVENT_BYTES else MIN_BUFFERED_PACKETS
        while buffered and (
            get_last_time(buffered[0]) <= cutoff_us or buffered_count - len(buffered[0]) >= limit
        ):
            buffered_count -= len(buffered[0])
            yield buffered.popleft()
        if cutoff_us > latest_us:
            yield Heartbeat(cutoff_us)
    yield from buffered


@cython.cfunc
def scan_order(times: TimeView, latest_us: cython.longlong) -> tuple[cython.Py_ssize_t, cython.bint]:
    """Return the number of packets before the first clock step, and whether those are in order."""
    is_sorted: cython.bint = True
    i: cython.Py_ssize_t
    for i in range(len(times)):
        if times[i] >= latest_us:
            latest_us = times[i]
        elif times[i] >= latest_us - REORDER_WINDOW_US:
            is_sorted = False
        else:
            return i, is_sorted
    return len(times), is_sorted


@cython.cfunc
def get_last_time(packets: Records) -> cython.longlong:
    return int(packets["time"][len(packets) - 1])


def _merge_with_tail(buffered: deque[Records], packets: Records) -> Records:
    """Remove from `buffered` the packets later than any of `packets`, and return all of these sorted."""
    parts, earliest_us = [packets], packets["time"].min()
    while buffered and get_last_time(buffered[len(buffered) - 1]) > earliest_us:
        tail = buffered.pop()
        if index := tail["time"].searchsorted(earliest_us, "right"):
            buffered.append(tail[:index])
        parts.insert(0, tail[index:])
    merged = np.concatenate(parts)
    return merged.take(merged["time"].argsort(kind="stable"))
