"""Validate a capture filter without opening an interface, so it needs no privilege and no link."""

from flowwarden.capture.interfaces import ANY_INTERFACE, get_hardware_type
from flowwarden.capture.libpcap import get_compile_error
from flowwarden.common.errors import FlowwardenError
from flowwarden.settings.schema import CaptureSettings

_ETHERNET, _RAW_IP, _COOKED = 1, 12, 113
# The link type that libpcap selects for each ARPHRD_ value: Ethernet, loopback, PPP, and TUN or WireGuard.
_LINK_TYPES = {1: _ETHERNET, 772: _ETHERNET, 512: _COOKED, 65534: _RAW_IP}


def check_filter(settings: CaptureSettings, *, require_all: bool) -> None:
    """Raise unless the filter compiles for one interface or, with `require_all`, for every interface."""
    errors = {name: _get_filter_error(settings, name) for name in settings.interfaces or [""]}
    if (any if require_all else all)(errors.values()):
        name = next(name for name in errors if errors[name])
        raise FlowwardenError(
            f"capture.filter {settings.filter!r} does not work{name and f' on {name}'}: {errors[name]}"
        )


def _get_filter_error(settings: CaptureSettings, name: str) -> str:
    """An absent interface may appear with any link type."""
    link_type = _COOKED if name == ANY_INTERFACE else _LINK_TYPES.get(get_hardware_type(name))
    link_types = [link_type] if link_type else [_ETHERNET, _RAW_IP, _COOKED]
    errors = [get_compile_error(settings.filter, each, settings.snap_length) for each in link_types]
    return errors[0] if all(errors) else ""
