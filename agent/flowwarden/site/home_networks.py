"""Which addresses are local, and so the direction of traffic."""

from collections.abc import Sequence
from ipaddress import ip_network

from flowwarden.common.addresses import IPNetwork
from flowwarden.schema.findings import Endpoints
from flowwarden.settings.schema import DetectionSettings, parse_networks
from flowwarden.site.network_set import NetworkSet

_PRIVATE_IPV4 = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "169.254.0.0/16")
_PRIVATE_IPV6 = ("fc00::/7", "fe80::/10", "::1/128")
PRIVATE_NETWORKS = tuple(map(ip_network, _PRIVATE_IPV4 + _PRIVATE_IPV6))

_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


def build_home_networks(settings: DetectionSettings, interface_networks: Sequence[IPNetwork]) -> NetworkSet:
    if settings.home_networks is None:
        return NetworkSet([*PRIVATE_NETWORKS, *interface_networks])
    return NetworkSet(parse_networks(settings.home_networks))


def get_direction(endpoints: Endpoints, home_networks: NetworkSet) -> str:
    return _DIRECTIONS[endpoints.source in home_networks, endpoints.destination in home_networks]
