"""Link types, by their LINKTYPE numbers in capture files."""

from enum import IntEnum


class Framing(IntEnum):
    ETHERNET = 1
    RAW_IP = 2
    LOOPBACK = 3
    LINUX_SLL = 4
    LINUX_SLL2 = 5
    PPP = 6
    NFLOG = 7


SUPPORTED_LINK_TYPES = {
    0: Framing.LOOPBACK,
    1: Framing.ETHERNET,
    9: Framing.PPP,
    12: Framing.RAW_IP,
    14: Framing.RAW_IP,
    50: Framing.PPP,  # in HDLC framing
    101: Framing.RAW_IP,
    104: Framing.PPP,  # Cisco HDLC
    108: Framing.LOOPBACK,
    113: Framing.LINUX_SLL,
    228: Framing.RAW_IP,
    229: Framing.RAW_IP,
    239: Framing.NFLOG,
    276: Framing.LINUX_SLL2,
}

_UNSUPPORTED_NAMES = {
    10: "FDDI",
    105: "IEEE 802.11",
    107: "Frame Relay",
    117: "pflog",
    119: "IEEE 802.11 Prism",
    127: "IEEE 802.11 radiotap",
    187: "Bluetooth HCI",
    189: "USB",
    192: "PPI",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth HCI",
    220: "USB",
    227: "SocketCAN",
    249: "USBPcap",
    253: "netlink",
}


def describe_unsupported_link(link_type: int) -> str:
    name = f"{_UNSUPPORTED_NAMES[link_type]} ({link_type})" if link_type in _UNSUPPORTED_NAMES else link_type
    return f"link type {name} is not supported; capture Ethernet, Linux cooked, raw IP, PPP or NFLOG frames"
