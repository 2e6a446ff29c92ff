"""The guide for each signature, by its offset."""

from flowwarden.triage.guides.devices import DEVICE_GUIDES
from flowwarden.triage.guides.guide import CHECK_DEVICE, ISOLATE_DEVICE, Guide, Identity
from flowwarden.triage.guides.lan import LAN_GUIDES
from flowwarden.triage.guides.scans import SCAN_GUIDES
from flowwarden.triage.guides.services import SERVICE_GUIDES

__all__ = ["GUIDES", "Guide", "Identity", "get_guide"]

GUIDES = SCAN_GUIDES | SERVICE_GUIDES | LAN_GUIDES | DEVICE_GUIDES

_DEFAULT_GUIDE = Guide(
    identity=Identity.CONVERSATION,
    benign_causes=("A new or updated program on the source device.",),
    next_steps=(CHECK_DEVICE, ISOLATE_DEVICE),
)


def get_guide(signature_offset: int) -> Guide:
    """The default is for an incident that another release stored."""
    return GUIDES.get(signature_offset, _DEFAULT_GUIDE)
