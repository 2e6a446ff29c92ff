"""Poll the addresses and offload settings of the monitored interfaces."""

import logging

from flowwarden.capture.interfaces import (
    get_interface_networks,
    get_receive_offloads,
    get_receiving_interfaces,
)
from flowwarden.common.addresses import IPNetwork

_log = logging.getLogger(__name__)


class InterfaceMonitor:
    def __init__(self) -> None:
        self.networks: list[IPNetwork] = []
        self.warnings: list[str] = []

    def poll_interfaces(self, names: list[str]) -> bool:
        """Return whether `networks` has changed."""
        previous_networks, previous_warnings = self.networks, self.warnings
        self.networks = get_interface_networks(names)
        self.warnings = [
            f"{name} merges received packets, which distorts the models' inputs; "
            f"turn that off with `ethtool -K {name} {' '.join(f'{feature} off' for feature in features)}`"
            for name in get_receiving_interfaces(names)
            if (features := get_receive_offloads(name))
        ]
        for warning in self.warnings:
            if warning not in previous_warnings:
                _log.warning("%s", warning)
        return self.networks != previous_networks
