"""The small versioned JSON files in which `sync` and `publish` keep their state."""

from pathlib import Path
from typing import Self

import msgspec

from flowwarden.common.atomic_write import write_atomically
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.versioned_json import decode_versioned_json

_STATE_FORMAT = 1


class StateFile(msgspec.Struct, kw_only=True):
    format: int = _STATE_FORMAT

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return decode_versioned_json(path.read_bytes(), cls, _STATE_FORMAT, path)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise FlowwardenError(f"{path} is corrupt: {error}; restore it, or delete it") from error

    def save(self, path: Path, mode: int = 0o644) -> None:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self)) + b"\n", mode)
