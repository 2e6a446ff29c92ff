"""Everything that the sensor learns about its site."""

from collections.abc import Callable

from flowwarden.schema.devices import Device
from flowwarden.schema.events import EventBatch
from flowwarden.schema.findings import Endpoints, Finding
from flowwarden.site.baselines.table import BaselineTable
from flowwarden.site.domains import DomainCache
from flowwarden.site.inventory.inventory import Inventory
from flowwarden.site.network_set import NetworkSet


class SiteState:
    """`get_wall_time` converts sensor time. What is stored has wall time, which outlives the process."""

    def __init__(self, get_wall_time: Callable[[int], int] = int) -> None:
        self.get_wall_time = get_wall_time
        self.inventory = Inventory(get_wall_time)
        self.domains = DomainCache()
        self.baselines = BaselineTable(self.inventory, self.domains, get_wall_time)
        self.detector_state: dict[str, bytes] = {}
        """Small facts that a detector keeps across restarts, such as the known routers."""

    def configure(self, home_networks: NetworkSet) -> None:
        self.inventory.configure(home_networks)

    def process_batch(self, batch: EventBatch) -> None:
        """Runs before the detectors. The baselines learn later, from what their detector accepts."""
        self.domains.process_batch(batch)
        self.inventory.process_batch(batch)

    def find_source_device(self, finding: Finding) -> Device | None:
        if finding.source_mac:  # the source address may be the victim's
            return self.inventory.find_device_by_mac(finding.source_mac)
        return self.inventory.find_device(finding.endpoints.source)

    def find_peer_domain(self, endpoints: Endpoints) -> str | None:
        source, destination = endpoints.source, endpoints.destination
        return self.domains.find_domain(destination, source) or self.domains.find_domain(source, destination)

    def get_counters(self) -> dict[str, int]:
        return {
            **self.inventory.get_counters(),
            **self.domains.get_counters(),
            **self.baselines.get_counters(),
        }
