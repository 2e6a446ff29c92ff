"""Pass packets through the real decoder to an inventory, in batches of a chosen duration."""

from ipaddress import ip_address

import numpy as np

from flowwarden.schema.events import EventBatch
from flowwarden.schema.protocol_events import ProtocolEvents
from flowwarden.schema.records import CONNECTION_EVENT, CONNECTION_RECORD, FLOW_RECORD
from flowwarden.settings.schema import DetectionSettings
from flowwarden.site.home_networks import build_home_networks
from flowwarden.site.inventory.inventory import Inventory
from sensor_runner import read_protocol_events

_NO_RECORDS = [np.empty(0, dtype) for dtype in (FLOW_RECORD, CONNECTION_EVENT, CONNECTION_RECORD)]


def split_batches(packets, batch_seconds=1):
    """Yield the protocol events of each interval that has any."""
    events, step_us = read_protocol_events(packets), batch_seconds * 10**6
    for number in np.unique(np.concatenate([array["time"] // step_us for array in events])).tolist():
        bounds = [number * step_us, (number + 1) * step_us]
        parts = (array[slice(*np.searchsorted(array["time"], bounds))] for array in events)
        yield EventBatch(*_NO_RECORDS, bounds[1], ProtocolEvents(*parts))


class InventoryRunner:
    def __init__(self, batch_seconds=1, devices=(), **options):
        self.inventory, self.batch_seconds = Inventory(**options), batch_seconds
        self.inventory.configure(build_home_networks(DetectionSettings(), ()))
        self.inventory.restore_devices(devices)

    def feed_packets(self, packets):
        for batch in split_batches(packets, self.batch_seconds):
            self.inventory.process_batch(batch)
        return self

    def find_device(self, address):
        return self.inventory.find_device(ip_address(address))

    def list_hosts(self):
        return [device for device in self.inventory.list_devices() if not device.is_router]

    def restart(self):
        return InventoryRunner(self.batch_seconds, self.inventory.list_devices())
