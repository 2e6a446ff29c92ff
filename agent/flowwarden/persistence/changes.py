"""What passes between the thread that runs the sensor and the one that writes the store."""

from msgspec import Struct

from flowwarden.schema.device_profiles import DeviceProfile
from flowwarden.schema.devices import Device
from flowwarden.schema.incidents import IncidentSnapshot
from flowwarden.settings.schema import AllowlistEntry
from flowwarden.storage.coverage import CoverageInterval
from flowwarden.storage.device_commands import DeviceCommand


class SensorChanges(Struct, kw_only=True):
    """Removals apply before the other changes."""

    devices: list[Device] = []
    removed_device_ids: list[str] = []
    merges: list[tuple[str, str]] = []
    """The kept id and the merged id."""
    profiles: list[DeviceProfile] = []
    removed_profile_ids: list[str] = []
    domain_cache: bytes | None = None
    detector_state: dict[str, bytes] = {}
    incidents: list[IncidentSnapshot] = []
    coverage: list[CoverageInterval] = []


class StoreUpdates(Struct, kw_only=True):
    """The sensor must apply these before its next changes are taken."""

    commands: list[DeviceCommand] = []
    accepted_behaviours: list[AllowlistEntry] | None = None
    """None if they have not changed."""
    is_new_store: bool = False
    """The file was replaced, so the sensor must send its whole state."""
