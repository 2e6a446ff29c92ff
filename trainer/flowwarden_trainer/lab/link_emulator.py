"""Forwards frames between the hosts' TAP devices with delay and loss, and records them. Needs no netem."""

import heapq
import math
import os
import select
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, Self

from flowwarden_trainer.lab.recorder import Recorder, RecordingLimits, parse_headers
from flowwarden_trainer.lab.scenario_random import ScenarioRandom

VNET_HEADER_LENGTH = 10  # struct virtio_net_hdr, which precedes each frame on a TAP device
POLL_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class LinkParameters:
    rtt_seconds: float
    jitter: float  # as a fraction of the one-way delay
    loss_rate: float
    bits_per_second: float
    sensor_position: float  # from 0, at the client, to 1, at the server
    mtu: int
    has_offload: bool

    @classmethod
    def draw_random(cls, rng: ScenarioRandom) -> Self:
        is_lan = rng.draw_bool(0.4)
        return cls(
            rtt_seconds=rng.draw_log_uniform(0.00005, 0.002) if is_lan else rng.draw_log_uniform(0.003, 0.2),
            jitter=rng.draw_log_uniform(0.005, 0.4),
            loss_rate=0 if is_lan or rng.draw_bool(0.7) else rng.draw_log_uniform(0.001, 0.01),
            bits_per_second=rng.draw_choice(1e8, 1e9) if is_lan else rng.draw_log_uniform(2e7, 5e8),
            sensor_position=rng.draw_choice(1, 1, 1, 0, 0, rng.random()),
            mtu=rng.draw_choice(1500, 1500, 1500, 1500, 1492, 1420, 1280, 9000 if is_lan else 1460),
            has_offload=rng.draw_bool(0.15),
        )


class CaptureSummary(NamedTuple):
    flow_count: int
    start_time: float


class LinkEmulator:
    """Runs in a child process, so that Python clients cannot delay frames by holding the GIL.

    `tap_fds` holds the client's descriptor, then the server's. A `direction` is the sender's index in it.
    """

    def __init__(
        self,
        tap_fds: list[int],
        link: LinkParameters,
        limits: RecordingLimits,
        rng: ScenarioRandom,
        capture_path: Path,
    ) -> None:
        process_context = get_context("fork")  # the child must inherit `tap_fds` and this object
        self.limit_reached, self.clients_done = process_context.Event(), process_context.Event()
        self._tap_fds, self._link, self._rng = tap_fds, link, rng
        self._path_delays = [link.rtt_seconds / 2 * rng.uniform(0.7, 1.3) for _path_id in range(256)]
        self._last_arrival_times: dict[tuple[int, int], float] = {}
        self._in_flight: list[tuple[float, int, bytes]] = []
        self._recorder = Recorder(limits, time.time())
        self._summary_reader, summary_writer = process_context.Pipe(duplex=False)
        process_context.Process(
            target=lambda: summary_writer.send(self._record_capture(capture_path)), daemon=True
        ).start()
        summary_writer.close()

    def wait_for_summary(self) -> CaptureSummary:
        summary: CaptureSummary = self._summary_reader.recv()
        return summary

    def _record_capture(self, capture_path: Path) -> CaptureSummary:
        # Scheduling latency on a busy CPU would add milliseconds to the RTT of a LAN.
        with suppress(PermissionError):
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        recorder, deadline = self._recorder, math.inf
        while (now := time.time()) < deadline and not recorder.is_hard_limit_reached(now):
            if recorder.is_limit_reached(now) and not self.limit_reached.is_set():
                self.limit_reached.set()
            if deadline == math.inf and (recorder.is_complete(now) or self.clients_done.is_set()):
                deadline = now + 0.1 + 3 * self._link.rtt_seconds  # time for the final ACKs
            self._forward_frames(now)
        capture_path.write_bytes(recorder.encode_capture())
        return CaptureSummary(recorder.flow_count, min((packet[0] for packet in recorder.packets), default=0))

    def _forward_frames(self, now: float) -> None:
        in_flight = self._in_flight
        while in_flight and in_flight[0][0] <= now:
            _, direction, data = heapq.heappop(in_flight)
            os.write(self._tap_fds[1 - direction], data)
        timeout = in_flight[0][0] - time.time() if in_flight else POLL_INTERVAL_SECONDS
        for tap_fd in select.select(self._tap_fds, [], [], max(0, timeout))[0]:
            with suppress(BlockingIOError):
                for _ in range(32):
                    self._enqueue_frame(self._tap_fds.index(tap_fd), os.read(tap_fd, 1 << 17))

    def _enqueue_frame(self, direction: int, data: bytes) -> None:
        now, link, rng, frame = time.time(), self._link, self._rng, data[VNET_HEADER_LENGTH:]
        headers = parse_headers(frame)
        if headers is None:
            os.write(self._tap_fds[1 - direction], data)
            return
        delay = self._path_delays[headers.path_id] * (1 + link.jitter * rng.expovariate(1))
        # Each path is a FIFO queue, so jitter never reorders its frames.
        arrival_time = max(now + delay, self._last_arrival_times.get((direction, headers.path_id), 0))
        arrival_time += 8 * len(frame) / link.bits_per_second
        self._last_arrival_times[direction, headers.path_id] = arrival_time
        sensor_distance = 1 - link.sensor_position if direction else link.sensor_position
        is_lost = rng.draw_bool(link.loss_rate)
        if not (is_lost and rng.draw_bool(sensor_distance)):  # the sensor sees a frame lost downstream
            timestamp = now + (arrival_time - now) * sensor_distance
            self._recorder.add_packet(timestamp, direction, headers, len(frame))
        if not is_lost:
            heapq.heappush(self._in_flight, (arrival_time, direction, data))
