"""The settings and their defaults. docs/settings.md describes each key."""

import re
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_interface, ip_network
from typing import Annotated

from msgspec import Meta, Struct, field, structs

from flowwarden.common.addresses import IPNetwork, parse_mac
from flowwarden.schema.families import Family
from flowwarden.settings.notifications import NotificationSettings
from flowwarden.settings.web import WebSettings

MAX_INTERFACES = 16
SIGNATURE_ID_COUNT = 1000

_Port = Annotated[int, Meta(ge=0, le=65535)]
_PathText = Annotated[str, Meta(pattern=r"^[^\0]+\Z")]
# Otherwise, deleting the last host of an allowlist entry would make the entry match every host.
_NON_EMPTY = Meta(min_length=1)


def parse_networks(texts: list[str]) -> list[IPNetwork]:
    """Host bits are ignored, so 10.0.0.7/24 is the whole network."""
    return [ip_network(text, strict=False) for text in texts]


def parse_allowlist_networks(texts: list[str]) -> list[IPNetwork]:
    """An entry with host bits, such as 10.0.0.7/24, is that one host, which suppresses least."""
    return [ip_network(ip_interface(text).ip if has_host_bits(text) else text) for text in texts]


def has_host_bits(text: str) -> bool:
    interface = ip_interface(text)
    return int(interface.ip) != int(interface.network.network_address)


def parse_port_range(value: int | str) -> tuple[int, int]:
    """Return the first and last port of `80` or `8000-8100`."""
    if match := re.fullmatch(r"(0|[1-9][0-9]{0,4})(?: *- *([1-9][0-9]{0,4}))?", str(value)):
        first, last = int(match[1]), int(match[2] or match[1])
        if first <= last <= 65535:
            return first, last
    raise ValueError(f"{value!r:.60} is not a port up to 65535, or an ascending range such as 8000-8100")


def parse_domain(text: str) -> str:
    """Return the name as DNS carries it, in lower case and without a final dot."""
    if text.startswith(("*.", ".")):
        raise ValueError(
            f"write {text.lstrip('*.')!r:.60} for {text!r:.60}; a domain includes its subdomains"
        )
    with suppress(UnicodeError):
        name = text.encode("idna").decode().lower().removesuffix(".")
        if len(name) <= 253 and re.fullmatch(r"([\w-]+\.)*[\w-]*[a-z][\w-]*", name):
            return name
    raise ValueError(f"{text!r:.60} is not a domain name such as example.com")


def _validate_items[T](key: str, items: list[T], parse_item: Callable[[T], object]) -> None:
    try:
        for item in items:
            parse_item(item)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from error


def _validate_networks(**texts_by_key: list[str]) -> None:
    for key, texts in texts_by_key.items():
        _validate_items(key, texts, lambda text: ip_network(text, strict=False))


class _Section(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    pass


class AllowlistEntry(_Section, kw_only=True, frozen=True, omit_defaults=True):
    """Suppresses the findings that match all its keys. `hosts` matches the source or the destination."""

    hosts: Annotated[list[str], _NON_EMPTY] = []
    sources: Annotated[list[str], _NON_EMPTY] = []
    destinations: Annotated[list[str], _NON_EMPTY] = field(default_factory=list, name="targets")
    devices: Annotated[list[Annotated[str, _NON_EMPTY]], _NON_EMPTY] = []
    """Ids or names. This and `macs` match either end, or only `Finding.source_mac` if that is set."""
    source_devices: Annotated[list[Annotated[str, _NON_EMPTY]], _NON_EMPTY] = []
    macs: Annotated[list[str], _NON_EMPTY] = []
    domains: Annotated[list[str], _NON_EMPTY] = []
    """Each includes its subdomains."""
    ports: Annotated[list[_Port | str], _NON_EMPTY] = []
    families: Annotated[list[Family], _NON_EMPTY] = []
    signatures: Annotated[list[int], _NON_EMPTY] = []
    """As in `alert.signature_id`, or as offsets from `detection.first_signature_id`."""

    def __post_init__(self) -> None:
        _validate_networks(hosts=self.hosts, sources=self.sources, targets=self.destinations)
        _validate_items("macs", self.macs, parse_mac)
        _validate_items("domains", self.domains, parse_domain)
        _validate_items("ports", self.ports, parse_port_range)
        if not any(structs.astuple(self)):
            raise ValueError("an empty entry would allow everything")


class DetectionSettings(_Section, kw_only=True, frozen=True):
    home_networks: list[str] | None = None
    """By default the private ranges, and the networks of the monitored interfaces."""
    allowlist: list[AllowlistEntry] = []
    summary_interval_hours: Annotated[float, Meta(ge=0.01, le=24)] = field(default=24, name="digest_hours")
    first_signature_id: Annotated[int, Meta(ge=1, le=2**31)] = 1_900_000

    def __post_init__(self) -> None:
        _validate_networks(home_networks=self.home_networks or [])
        valid_ids = range(self.first_signature_id, self.first_signature_id + SIGNATURE_ID_COUNT)
        for signature_id in (each for entry in self.allowlist for each in entry.signatures):
            if signature_id not in valid_ids and signature_id not in range(SIGNATURE_ID_COUNT):
                raise ValueError(
                    f"allowlist.signatures: {signature_id} is not from {valid_ids[0]} to {valid_ids[-1]}; "
                    "use an alert's signature_id"
                )


class LimitSettings(_Section, kw_only=True, frozen=True):
    flows: Annotated[int, Meta(ge=256, le=2**22)] = 65536
    """The capacity of the flow table. The other tables scale with it."""


class CaptureSettings(_Section, kw_only=True, frozen=True):
    interfaces: Annotated[list[str], Meta(max_length=MAX_INTERFACES)] = []
    promiscuous: bool = True
    filter: Annotated[str, Meta(pattern=r"^[\t\n -~]*\Z", max_length=8192)] = ""
    buffer_megabytes: Annotated[int, Meta(ge=1, le=1024)] = 8
    """The size of the kernel's ring buffer for each interface."""
    snap_length: Annotated[int, Meta(ge=96, le=2048)] = 256

    def __post_init__(self) -> None:
        for name in self.interfaces:
            has_valid_length = 0 < len(name.encode(errors="replace")) < 16
            if not (has_valid_length and name.isprintable() and set(name).isdisjoint("/:, ")):
                raise ValueError(f"{name!r} is not a valid interface name; `ip link` lists the interfaces")
            if self.interfaces.count(name) > 1:
                raise ValueError(f"{name} is listed twice")


class AlertSettings(_Section, kw_only=True, frozen=True):
    log: _PathText = "/var/log/flowwarden/eve.json"
    log_megabytes: Annotated[float, Meta(ge=0.1, le=2**20)] = 50
    """The limit for the log and its rotated files together."""
    journal: bool = False


class HealthSettings(_Section, kw_only=True, frozen=True):
    """An interval of 0 disables its feature."""

    stats_minutes: Annotated[float, Meta(ge=0, le=1440)] = 10
    idle_timeout_minutes: Annotated[float, Meta(ge=0, le=525600)] = field(default=15, name="silence_minutes")
    """A sensor that receives no packet for this long is unhealthy."""
    prometheus_file: _PathText | None = None


class Settings(_Section, kw_only=True, frozen=True):
    state_dir: _PathText = "/var/lib/flowwarden"
    capture: CaptureSettings = field(default_factory=CaptureSettings)
    detection: DetectionSettings = field(default_factory=DetectionSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    notifications: NotificationSettings = field(default_factory=NotificationSettings)
    web: WebSettings = field(default_factory=WebSettings)
    health: HealthSettings = field(default_factory=HealthSettings)
    limits: LimitSettings = field(default_factory=LimitSettings)
