"""Traffic for the detector of new devices, and builders for the inventory's tests."""

from packets import build_udp
from protocol_packets import REQUEST, build_arp_request, build_dhcp_reply, build_dhcp_request, set_macs

ROUTER_MAC, GATEWAY = "00:1c:7f:00:00:01", "192.168.90.1"
HOUR = 3600


def build_traffic(mac, address, start, end=None, interval=61):
    """IP packets from `address`, at `start` and then until `end`."""
    destination = "2001:db8:ffff::1" if ":" in address else "203.0.113.9"
    frame = set_macs(build_udp((address, 40000), (destination, 123), 48), mac, ROUTER_MAC)
    return [(time, frame) for time in range(start, (end or start) + 1, interval)]


def build_host(mac, address, start, end=None, interval=61):
    """A host with a static address."""
    arp_request = (start, build_arp_request(mac, address, GATEWAY))
    return [arp_request, *build_traffic(mac, address, start, end, interval)]


def build_lease(mac, address, time, **request):
    return [
        (time, build_dhcp_request(mac, REQUEST, address=address, server=GATEWAY, **request)),
        (time + 0.1, build_dhcp_reply(ROUTER_MAC, GATEWAY, mac, address)),
    ]


def build_client(mac, address, start, end=None, **request):
    """A host that takes a lease, and uses it."""
    frame_mac = request.get("source_mac", mac)
    return build_lease(mac, address, start, **request) + build_host(frame_mac, address, start + 1, end)


def build_router(start, end=None, interval=61):
    """The router uses its own address, and forwards from four external networks."""
    packets = build_host(ROUTER_MAC, GATEWAY, start, end, interval)
    for address in ("198.51.100.7", "203.0.113.9", "192.0.2.80", "100.64.3.3"):
        packets += build_traffic(ROUTER_MAC, address, start)
    return packets


def build_new_device():
    packets = build_router(0, 7 * HOUR, interval=1800)
    return packets + build_client("00:1b:63:00:90:01", "192.168.90.50", 6 * HOUR + 600, host_name="tablet")


ATTACKS = {"new device": build_new_device}
