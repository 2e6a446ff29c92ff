"""Query the state of network interfaces."""

import ctypes
import fcntl
import socket
import struct
from collections.abc import Collection
from ipaddress import ip_address, ip_network
from pathlib import Path

import psutil

from flowwarden.common.addresses import IPNetwork

ANY_INTERFACE = "any"
"""libpcap's name for every interface at once."""

_GET_FLAGS, _GET_HARDWARE_ADDRESS, _GET_INDEX, _ETHTOOL = 0x8913, 0x8927, 0x8933, 0x8946
_UP, _RUNNING = 0x1, 0x40
_OFFLOADS = {"gro": (0x2B, 1), "lro": (0x25, 1 << 15)}  # ethtool's command, and the bit in its result
_SYSFS_INTERFACES = Path("/sys/class/net")


def get_link_state(name: str) -> tuple[int, str]:
    """Return the index, which changes when an interface is recreated, and any error."""
    if name == ANY_INTERFACE:
        return 0, ""
    try:
        index, flags = _call_ioctl(name, _GET_INDEX), _call_ioctl(name, _GET_FLAGS)
    except OSError:
        return 0, "absent"
    return index, "" if flags & _RUNNING else "without carrier" if flags & _UP else "down"


def get_hardware_type(name: str) -> int:
    """Return the interface's ARPHRD_ value, or 0 if it is absent."""
    try:
        return _call_ioctl(name, _GET_HARDWARE_ADDRESS) & 0xFFFF
    except OSError:
        return 0


def get_receiving_interfaces(names: Collection[str]) -> list[str]:
    """Return `names` and, recursively, their lower devices: bridge ports, bond members and VLAN parents."""
    if ANY_INTERFACE in names:
        return [name for _, name in socket.if_nameindex()]
    interfaces = list(names)
    for name in interfaces:  # breadth-first: the list grows during iteration
        links = (_SYSFS_INTERFACES / name).glob("lower_*")
        interfaces += sorted({link.name.removeprefix("lower_") for link in links}.difference(interfaces))
    return interfaces


def get_receive_offloads(name: str) -> list[str]:
    """Return ethtool's names for the features that merge packets before they are captured."""
    enabled: list[str] = []
    if name == "lo":  # it has the flag, and merges nothing
        return enabled
    for feature, (command, bit) in _OFFLOADS.items():
        request = (ctypes.c_uint32 * 2)(command, 0)
        try:
            _call_ioctl(name, _ETHTOOL, ctypes.addressof(request))
        except OSError:
            continue
        if request[1] & bit:
            enabled.append(feature)
    return enabled


def get_interface_networks(names: Collection[str]) -> list[IPNetwork]:
    networks = {
        ip_network(
            (entry.address.partition("%")[0], int(ip_address(entry.netmask)).bit_count()), strict=False
        )
        for label, entries in psutil.net_if_addrs().items()
        if label.partition(":")[0] in names or ANY_INTERFACE in names  # eth0:1 is a label on eth0
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6) and entry.netmask
    }
    return sorted(networks, key=str)


def _call_ioctl(name: str, request: int, pointer: int = 0) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as control_socket:
        result = fcntl.ioctl(control_socket, request, struct.pack("16sP16x", name.encode(), pointer))
    return int(struct.unpack_from("i", result, 16)[0])
