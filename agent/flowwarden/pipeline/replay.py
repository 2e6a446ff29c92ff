"""Run capture files through a sensor."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from flowwarden.capture.capture_set import CaptureSet
from flowwarden.capture.stream_merge import Heartbeat, PacketStream
from flowwarden.common.errors import FlowwardenError
from flowwarden.pipeline.sensor import Sensor
from flowwarden.schema.alerts import Alert

_PIPE_FLUSH_INTERVAL_SECONDS = 1


def replay_captures(
    paths: Iterable[Path], sensor: Sensor, read_packets: Callable[[CaptureSet], PacketStream] = iter
) -> Iterator[Alert]:
    """After a read error or a signal, yield the alerts for the packets that were read, and then raise."""
    captures = CaptureSet(paths, sensor.decoder)
    try:
        yield from _replay_stream(read_packets(captures), sensor, captures.is_live)
    except FlowwardenError, KeyboardInterrupt, SystemExit:
        yield from sensor.flush_alerts()
        raise
    yield from sensor.flush_alerts()


def _replay_stream(stream: PacketStream, sensor: Sensor, is_live: bool) -> Iterator[Alert]:
    heartbeat_us, flush_time = 0, time.monotonic()
    for item in stream:
        if isinstance(item, Heartbeat):
            heartbeat_us = item.time_us
            yield from sensor.advance_time(heartbeat_us)
            continue
        if heartbeat_us and (step_us := int(item["time"][0]) - heartbeat_us) < 0:
            sensor.record_clock_step(step_us)  # the writer had stalled, and the network was not idle
        heartbeat_us = 0
        yield from sensor.process_packets(item)
        # A live pipe may never fill a batch.
        if is_live and time.monotonic() - flush_time > _PIPE_FLUSH_INTERVAL_SECONDS:
            flush_time = time.monotonic()
            yield from sensor.advance_time()
