"""The constants of the repository format, which `publish` writes and `sync` reads."""

METADATA_DIRECTORY = "metadata"
TARGETS_DIRECTORY = "targets"
DEFAULT_CHANNEL = "stable"
VALID_DAYS_FIELD = "x-valid-days"
"""A custom field of the timestamp metadata: its validity period in days."""
ROOT_EXPIRY_WARNING_DAYS = 180
"""The warning is early because renewing the root metadata requires the offline key."""
