"""Generate signed TUF metadata from the publication state."""

import hashlib
from datetime import datetime, timedelta
from typing import Any

from securesystemslib.signer import Signer
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, TargetFile, Targets, Timestamp
from tuf.api.serialization.json import JSONSerializer

from flowwarden.sync.repository_layout import METADATA_DIRECTORY, TARGETS_DIRECTORY, VALID_DAYS_FIELD
from flowwarden_trainer.publishing.keys import KeyName, KeyStore
from flowwarden_trainer.publishing.state import FileContents, PublicationState

ROOT_VALID_DAYS = 3650
TIMESTAMP_PATH = f"{METADATA_DIRECTORY}/timestamp.json"


def rotate_keys(
    state: PublicationState, key_store: KeyStore, key_names: list[KeyName], now: datetime
) -> None:
    """Append a root with new keys for `key_names`, signed by both the previous and the current root key."""
    root = state.parse_latest_root().signed if state.roots else Root()
    signers = [key_store.load_signer("root", root)] if state.roots else []
    root.version, root.expires = len(state.roots) + 1, now + timedelta(ROOT_VALID_DAYS)
    for key_name in key_names:
        key_store.generate_key(key_name, root)
    if "root" in key_names:
        signers.append(key_store.load_signer("root", root))
    state.roots.append(_sign_metadata(root, *signers).decode())


def build_target_files(state: PublicationState) -> FileContents:
    return {
        f"{TARGETS_DIRECTORY}/{channel}/{hashlib.sha256(content).hexdigest()}.{name}": content
        for channel, files in state.channels.items()
        for name, content in files.items()
    }


def build_repository_files(state: PublicationState, signer: Signer, expires: datetime) -> FileContents:
    """Each file follows the files that it references, so the repository is valid after every write."""
    version = state.version
    target_infos = {
        f"{channel}/{name}": TargetFile.from_data(f"{channel}/{name}", content, ["sha256"])
        for channel, files in state.channels.items()
        for name, content in files.items()
    }
    targets = _sign_metadata(Targets(version, expires=expires, targets=target_infos), signer)
    targets_meta = {"targets.json": MetaFile.from_data(version, targets, ["sha256"])}
    snapshot = _sign_metadata(Snapshot(version, expires=expires, meta=targets_meta), signer)
    timestamp = Timestamp(
        version,
        expires=expires,
        snapshot_meta=MetaFile.from_data(version, snapshot, ["sha256"]),
        unrecognized_fields={VALID_DAYS_FIELD: state.valid_days},
    )
    return {
        **build_target_files(state),
        f"{METADATA_DIRECTORY}/{version}.targets.json": targets,
        f"{METADATA_DIRECTORY}/{version}.snapshot.json": snapshot,
        **{get_root_path(root_version): root.encode() for root_version, root in enumerate(state.roots, 1)},
        TIMESTAMP_PATH: _sign_metadata(timestamp, signer),
        "root.json": state.roots[-1].encode(),
    }


def get_root_path(version: int) -> str:
    return f"{METADATA_DIRECTORY}/{version}.root.json"


def _sign_metadata(payload: Any, *signers: Signer) -> bytes:
    metadata = Metadata(payload)
    for signer in signers:
        metadata.sign(signer, append=True)
    return metadata.to_bytes(JSONSerializer())
