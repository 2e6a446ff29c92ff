"""ctypes bindings for the system's libpcap."""

import ctypes
import operator
import struct
from contextlib import suppress
from ctypes import c_char_p, c_int, c_uint, c_void_p, py_object
from functools import cache
from typing import Any, NamedTuple

from flowwarden.capture.dispatch_callback import CALLBACK_ADDRESS, DispatchBuffer
from flowwarden.capture.snap_filter import (
    WHOLE_PACKET_BYTES,
    WHOLE_PACKET_FILTER,
    Instruction,
    combine_filters,
)
from flowwarden.common.errors import FlowwardenError
from flowwarden.decode.link_types import SUPPORTED_LINK_TYPES, describe_unsupported_link
from flowwarden.settings.schema import CaptureSettings

BLOCK_TIMEOUT_SECONDS = 0.1
"""The kernel retires a block of the ring buffer when it is full, or this old."""
BLOCK_BYTES = 256 * 1024
_UNAVAILABLE = {-5: "absent", -9: "down"}
_NOT_PERMITTED = (-8, -11)
_UNKNOWN_NETMASK = 0xFFFFFFFF
_INSTRUCTION = struct.Struct("HBBI")

_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "pcap_create": (c_void_p, c_char_p, c_char_p),
    "pcap_open_dead": (c_void_p, c_int, c_int),
    "pcap_set_snaplen": (c_int, c_void_p, c_int),
    "pcap_set_promisc": (c_int, c_void_p, c_int),
    "pcap_set_timeout": (c_int, c_void_p, c_int),
    "pcap_set_buffer_size": (c_int, c_void_p, c_int),
    "pcap_activate": (c_int, c_void_p),
    "pcap_setnonblock": (c_int, c_void_p, c_int, c_char_p),
    "pcap_datalink": (c_int, c_void_p),
    "pcap_compile": (c_int, c_void_p, c_void_p, c_char_p, c_int, c_uint),
    "pcap_setfilter": (c_int, c_void_p, c_void_p),
    "pcap_freecode": (None, c_void_p),
    "pcap_get_selectable_fd": (c_int, c_void_p),
    "pcap_dispatch": (c_int, c_void_p, c_int, c_void_p, py_object),
    "pcap_stats": (c_int, c_void_p, c_void_p),
    "pcap_geterr": (c_char_p, c_void_p),
    "pcap_close": (None, c_void_p),
}
LIBRARY_NAMES = ("libpcap.so.1", "libpcap.so.0.8")


class _Program(ctypes.Structure):
    _fields_ = (("length", c_uint), ("instructions", c_void_p))


class InterfaceError(FlowwardenError):
    """The interface cannot be read now, but may be later."""


class IncompatibleInterfaceError(InterfaceError):
    """The interface's link type is unsupported, or does not suit the filter, so a retry cannot succeed."""


class PcapStats(NamedTuple):
    received: int
    dropped: int
    interface_dropped: int

    def to_counters(self) -> dict[str, int]:
        """Return the values under Suricata's counter names."""
        return {
            "kernel_packets": self.received,
            "kernel_drops": self.dropped,
            "kernel_ifdrops": self.interface_dropped,
        }


@cache
def load_library() -> ctypes.CDLL:
    for name in LIBRARY_NAMES:
        with suppress(OSError):
            library = ctypes.PyDLL(name)  # the callback needs the GIL
            for function, (result, *arguments) in _FUNCTIONS.items():
                getattr(library, function).restype = result
                getattr(library, function).argtypes = arguments
            _disable_dns()
            return library
    raise FlowwardenError("live capture needs libpcap; install it, as with `apt install libpcap0.8`")


def _disable_dns() -> None:
    """Make this process resolve names from local files only.

    pcap_compile resolves the names in a filter. The service cannot open IP sockets, so a filter that
    needs DNS must fail in the same way everywhere, and without a query.
    """
    for database in (b"hosts", b"networks"):
        ctypes.CDLL(None)["__nss_configure_lookup"](database, b"files")


def get_compile_error(expression: str, link_type: int, snap_length: int) -> str:
    """Compile a filter without an interface. Return the error, or an empty string."""
    library, program = load_library(), (c_void_p * 2)()
    handle = library.pcap_open_dead(link_type, snap_length)
    has_failed = library.pcap_compile(handle, program, expression.encode(), 1, _UNKNOWN_NETMASK)
    message = library.pcap_geterr(handle).decode(errors="replace")
    library.pcap_freecode(program)
    library.pcap_close(handle)
    # Newer libpcap releases compile `inbound`, `outbound` and `ifindex` only for an open interface.
    return _add_filter_hint(message) if has_failed and "not a live capture" not in message else ""


def _add_filter_hint(message: str) -> str:
    if message.startswith(("unknown host", "unknown network")):
        return f"{message}; the sensor does not use DNS, so write the address or add the name to /etc/hosts"
    return f"{message}; see `man pcap-filter`"


def get_counter_increase(previous: int, current: int) -> int:
    """Return the increase of a 32-bit counter, which may have wrapped around or been reset.

    libpcap's interface drop count decreases when the driver resets it or the interface disappears.
    """
    increase = (current - previous) % 2**32
    return increase if increase < 2**31 else 0


class PcapHandle:
    def __init__(self, name: str, settings: CaptureSettings) -> None:
        self._name, self._pcap = name, load_library()
        self._stats = self._raw_stats = PcapStats(0, 0, 0)
        error_buffer = ctypes.create_string_buffer(256)
        self._handle = self._pcap.pcap_create(name.encode(), error_buffer)
        if not self._handle:
            raise InterfaceError(error_buffer.value.decode(errors="replace"))
        try:
            self.link_type = self._activate_handle(settings)
            self._set_filter(settings)
            self._pcap.pcap_setnonblock(self._handle, 1, error_buffer)
        except FlowwardenError:
            self.close()
            raise

    def fileno(self) -> int:
        return int(self._pcap.pcap_get_selectable_fd(self._handle))

    def dispatch_frames(self, buffer: DispatchBuffer) -> bool:
        """Decode frames until `buffer` is full. Return whether the ring buffer is now empty."""
        count = 1
        while buffer.free_count and count > 0:
            count = self._pcap.pcap_dispatch(self._handle, buffer.free_count, CALLBACK_ADDRESS, buffer)
        if count < 0 and not buffer.frame_count:
            raise InterfaceError(self._get_last_error())
        return count <= 0

    def get_stats(self) -> PcapStats:
        """Return running totals. libpcap's counters wrap around at 32 bits."""
        latest = (c_uint * 3)()
        if self._pcap.pcap_stats(self._handle, latest) == 0:
            increases = map(get_counter_increase, self._raw_stats, latest, strict=True)
            self._stats = PcapStats(*map(operator.add, self._stats, increases, strict=True))
            self._raw_stats = PcapStats(*latest)
        return self._stats

    def close(self) -> None:
        self._pcap.pcap_close(self._handle)

    def _activate_handle(self, settings: CaptureSettings) -> int:
        """Return the link type."""
        self._pcap.pcap_set_snaplen(self._handle, WHOLE_PACKET_BYTES)
        self._pcap.pcap_set_promisc(self._handle, settings.promiscuous)
        self._pcap.pcap_set_timeout(self._handle, int(BLOCK_TIMEOUT_SECONDS * 1000))
        self._pcap.pcap_set_buffer_size(self._handle, settings.buffer_megabytes << 20)
        status = self._pcap.pcap_activate(self._handle)
        if status in _NOT_PERMITTED:
            raise FlowwardenError(
                f"no permission to capture on {self._name}; run as root, or with CAP_NET_RAW"
            )
        if status < 0:
            raise InterfaceError(_UNAVAILABLE.get(status) or self._get_last_error())
        if (link_type := self._pcap.pcap_datalink(self._handle)) not in SUPPORTED_LINK_TYPES:
            raise IncompatibleInterfaceError(describe_unsupported_link(link_type))
        return int(link_type)

    def _set_filter(self, settings: CaptureSettings) -> None:
        """Even an empty filter is set, because the filter truncates packets to the snap length."""
        programs = self._compile_filter(settings.filter), self._compile_filter(WHOLE_PACKET_FILTER)
        instructions = combine_filters(*programs, settings.snap_length)
        code = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*each) for each in instructions))
        program = _Program(len(instructions), ctypes.addressof(code))
        if self._pcap.pcap_setfilter(self._handle, ctypes.byref(program)):
            raise self._create_filter_error(settings.filter)

    def _compile_filter(self, expression: str) -> list[Instruction]:
        program = _Program()
        if self._pcap.pcap_compile(
            self._handle, ctypes.byref(program), expression.encode(), 1, _UNKNOWN_NETMASK
        ):
            raise self._create_filter_error(expression)
        code = ctypes.string_at(program.instructions, program.length * _INSTRUCTION.size)
        self._pcap.pcap_freecode(ctypes.byref(program))
        return list(map(Instruction._make, _INSTRUCTION.iter_unpack(code)))

    def _create_filter_error(self, expression: str) -> IncompatibleInterfaceError:
        cause = _add_filter_hint(self._get_last_error())
        return IncompatibleInterfaceError(f"capture.filter {expression!r} does not work: {cause}")

    def _get_last_error(self) -> str:
        return str(self._pcap.pcap_geterr(self._handle).decode(errors="replace"))
