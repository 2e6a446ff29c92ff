"""What the owner needs to judge the incidents of one signature."""

from enum import Flag, auto

from msgspec import Struct


class Identity(Flag):
    """The parts that must be equal for two incidents to be the same behaviour."""

    NONE = 0
    SIGNATURE = auto()
    SOURCE = auto()
    DESTINATION = auto()
    SERVICE = auto()

    HOST_PAIR = SOURCE | DESTINATION
    CLIENT_SERVICE = SOURCE | SERVICE
    SERVER_SERVICE = DESTINATION | SERVICE
    CONVERSATION = SOURCE | DESTINATION | SERVICE


class Guide(Struct, frozen=True, kw_only=True):
    identity: Identity
    """For a mute, and the default capture filter. It omits what varies, such as the ports of a scan."""
    benign_causes: tuple[str, ...]
    next_steps: tuple[str, ...]
    capture_filter: str | None = None
    """May have `{source}`, for the attacker's MAC or else its address, and the target's `{subnet}`."""


CHECK_DEVICE = "Check which programs run on the source device, and what was installed or changed lately."
ISOLATE_DEVICE = (
    "If you cannot explain it, disconnect the source device, update or reset it, and change the passwords "
    "that it had."
)
LOCATE_MAC = "Look up the source MAC in your switch's or access point's client list to find the device."
