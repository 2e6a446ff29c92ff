"""Device profiles: the initial settings files."""

import json

from flowwarden.common.resources import PROFILES

DEFAULT_PROFILE = "raspberry-pi"
_INTERFACES_PLACEHOLDER = "interfaces: [eth0]"


def list_profiles() -> list[str]:
    return sorted(path.stem for path in PROFILES.glob("*.yaml"))


def render_profile(profile: str, interfaces: list[str]) -> str:
    text = (PROFILES / f"{profile}.yaml").read_text(encoding="utf-8")
    return text.replace(_INTERFACES_PLACEHOLDER, f"interfaces: {json.dumps(interfaces, ensure_ascii=False)}")
