"""Load the settings file."""

from ipaddress import ip_interface
from pathlib import Path

from flowwarden.common.text import print_warning
from flowwarden.settings.schema import Settings, has_host_bits

SYSTEM_SETTINGS_PATH = Path("/etc/flowwarden/flowwarden.yaml")


def load_settings(path: Path | None, *, print_warnings: bool = True) -> Settings:
    """Without `path`, read the system's file if it exists."""
    if path is None and not SYSTEM_SETTINGS_PATH.exists():
        return Settings()
    from flowwarden.settings.yaml_reader import read_yaml  # PyYAML takes 2.5 MB

    settings = read_yaml(path or SYSTEM_SETTINGS_PATH, Settings)
    for warning in get_settings_warnings(settings) if print_warnings else ():
        print_warning(warning)
    return settings


def get_settings_warnings(settings: Settings) -> list[str]:
    """Describe the values that are accepted but ambiguous."""
    texts = dict.fromkeys(
        text
        for entry in settings.detection.allowlist
        for text in entry.hosts + entry.sources + entry.destinations
    )
    return [
        f"detection.allowlist: {text} has host bits, so it matches one host; "
        f"write {ip_interface(text).ip} for that host, or {ip_interface(text).network} for the whole network"
        for text in texts
        if has_host_bits(text)
    ]
