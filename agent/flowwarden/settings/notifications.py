"""The settings of the notifier. docs/notifications.md describes each key."""

from typing import Literal

from msgspec import Struct


class NotificationSettings(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    url: str | None = None
    """An Apprise URL. It holds secrets, so it must never be printed."""
    min_severity: Literal["high", "medium", "low", "info"] = "low"
    weekly_summary: bool = False

    def __post_init__(self) -> None:
        if self.url is not None and "://" not in self.url:
            raise ValueError("url must be an Apprise URL, which starts with a service name and ://")
