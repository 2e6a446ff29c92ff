"""The publication state, which is stored with the keys.

The repository is generated from this state alone, so write access to the repository is not sufficient to
get a file signed.
"""

from msgspec import field
from tuf.api.metadata import Metadata, Root

from flowwarden.bundles.state_file import StateFile

STATE_FILE_NAME = "ledger.json"

type FileContents = dict[str, bytes]
"""The content of each file, by relative path."""


class PublicationState(StateFile, kw_only=True):
    roots: list[str] = field(default_factory=list)
    """Every version of the root metadata, oldest first: a sensor that was offline verifies the chain."""
    version: int = 0
    valid_days: int = 30
    channels: dict[str, FileContents] = field(default_factory=dict)

    def parse_latest_root(self) -> Metadata[Root]:
        return Metadata[Root].from_bytes(self.roots[-1].encode())
