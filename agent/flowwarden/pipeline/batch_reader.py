"""Read a capture file as flows and connections, without detection. The trainer uses this."""

from collections.abc import Iterator
from pathlib import Path

from flowwarden.capture.capture_set import CaptureSet
from flowwarden.capture.stream_merge import Heartbeat
from flowwarden.decode.decoder import Decoder
from flowwarden.flows.meter import FlowMeter
from flowwarden.schema.arrays import Records
from flowwarden.schema.events import EventBatch
from flowwarden.schema.protocol_events import ProtocolEvents
from flowwarden.settings.schema import LimitSettings


def read_batches(path: Path, with_protocol_events: bool = False) -> Iterator[EventBatch]:
    """The batches are copies, so the caller may keep them."""
    decoder = Decoder()
    meter = FlowMeter(LimitSettings().flows, decoder if with_protocol_events else None)
    for packets in CaptureSet([path], decoder):
        if not isinstance(packets, Heartbeat):
            yield from map(_copy_batch, meter.add_packets(packets))
    yield from map(_copy_batch, meter.flush_flows())


def read_flows(path: Path) -> Iterator[Records]:
    return (batch.flows for batch in read_batches(path))


def _copy_batch(batch: EventBatch) -> EventBatch:
    flows, events, records, watermark_us, protocol_events = batch
    protocol_events = ProtocolEvents(*(array.copy() for array in protocol_events))
    return EventBatch(flows.copy(), events.copy(), records.copy(), watermark_us, protocol_events)
