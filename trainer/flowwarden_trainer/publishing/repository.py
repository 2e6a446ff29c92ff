"""Write and prune the repository directory, and compare it with the publication state."""

from contextlib import suppress
from pathlib import Path

from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import Metadata, Root, Timestamp

from flowwarden.common.atomic_write import write_atomically
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.repository_layout import METADATA_DIRECTORY, TARGETS_DIRECTORY
from flowwarden_trainer.publishing.signing import TIMESTAMP_PATH, build_target_files, get_root_path
from flowwarden_trainer.publishing.state import FileContents, PublicationState

_PRUNABLE_PATTERNS = (
    f"{METADATA_DIRECTORY}/[0-9]*.targets.json",
    f"{METADATA_DIRECTORY}/[0-9]*.snapshot.json",
    f"{TARGETS_DIRECTORY}/*/{'[0-9a-f]' * 64}.*",
)


def write_repository(directory: Path, files: FileContents, previous_state: PublicationState) -> None:
    """Write `files` and delete obsolete ones. Those of `previous_state` are kept for syncs in progress."""
    for name, content in files.items():
        path = directory / name
        if not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
    retained_paths = {directory / name for name in [*files, *build_target_files(previous_state)]}
    for path in [path for pattern in _PRUNABLE_PATTERNS for path in directory.glob(pattern)]:
        if path not in retained_paths and not path.name.startswith(f"{previous_state.version}."):
            path.unlink()


def read_newer_roots(directory: Path, roots: list[str]) -> list[str]:
    """Return the roots in `directory` that follow `roots`. Verify each with its own and the previous keys."""
    chain = list(roots)
    while (path := directory / get_root_path(len(chain) + 1)).exists():
        try:
            root = Metadata[Root].from_bytes(content := path.read_bytes())
            if not isinstance(root.signed, Root) or root.signed.version != len(chain) + 1:
                raise RepositoryError
            for delegator in [root, *(Metadata[Root].from_bytes(text.encode()) for text in chain[-1:])]:
                delegator.signed.verify_delegate("root", root.signed_bytes, root.signatures)
        except RepositoryError as error:
            raise FlowwardenError(f"{path} is corrupt, or not signed by the root key; delete it") from error
        chain.append(content.decode())
    return chain[len(roots) :]


def read_published_version(directory: Path, root: Root) -> int:
    """Return the version of the timestamp in `directory`, or 0 if it is missing or fails verification."""
    with suppress(FileNotFoundError, RepositoryError):
        timestamp = Metadata[Timestamp].from_bytes((directory / TIMESTAMP_PATH).read_bytes())
        root.verify_delegate("timestamp", timestamp.signed_bytes, timestamp.signatures)
        return timestamp.signed.version
    return 0


def has_different_initial_root(directory: Path, state: PublicationState) -> bool:
    path = directory / get_root_path(1)
    return bool(state.roots) and path.exists() and path.read_bytes() != state.roots[0].encode()
