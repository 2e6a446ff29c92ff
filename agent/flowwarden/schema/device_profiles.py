"""What the sensor has learned about a device. Times are wall times in microseconds."""

from msgspec import Struct


class PeerUsage(Struct, kw_only=True, array_like=True):
    name: str
    """A registered domain, or else an address."""
    connection_count: int
    sent_bytes: int
    received_bytes: int
    last_seen_us: int


class ServiceUsage(Struct, kw_only=True, array_like=True):
    protocol: int
    port: int
    is_server: bool
    connection_count: int


class HourlyTraffic(Struct, kw_only=True, array_like=True):
    start_us: int
    sent_bytes: int
    received_bytes: int


class DeviceProfile(Struct, kw_only=True):
    device_id: str
    remaining_learning_us: int
    has_varied_peers: bool
    """The device meets new peers all day, as a laptop does."""
    peers: list[PeerUsage]
    services: list[ServiceUsage]
    traffic: list[HourlyTraffic]
    """The hours that may have changed since the device's previous profile. The store accumulates them."""
    usual_hourly_sent_bytes: int
    usual_hourly_received_bytes: int
    baseline: bytes
    """The rest of the baseline, which only the sensor reads."""
