"""Write a bundle directory atomically."""

import hashlib
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from flowwarden.bundles.loader import load_bundle
from flowwarden.bundles.manifest import ENCODER_FILE, MANIFEST_NAME, Manifest, Metrics
from flowwarden.common.atomic_write import sync_directory, write_atomically
from flowwarden.common.errors import FlowwardenError
from flowwarden.models.spec import ModelName, ModelSpec
from flowwarden_trainer.reports.model_card import MODEL_CARD_FILE

_MODEL_FILE_PATTERNS = (
    "*-classifier.tflite",
    "*-vae.tflite",
    "*-baselines.json",
    "*-vectors.json",
    ENCODER_FILE,
)


def check_destination(directory: Path) -> None:
    """Raise unless `directory` is absent, empty or a bundle."""
    if directory.exists() and not (
        directory.is_dir() and (_is_bundle(directory) or not any(directory.iterdir()))
    ):
        raise FlowwardenError(f"{directory} exists and is not a bundle; name a new directory with -o")


def list_bundle_paths(directory: Path) -> list[Path]:
    """Return the paths in `directory` that `write_bundle` replaces or deletes."""
    return [directory / MANIFEST_NAME, directory / MODEL_CARD_FILE, *_list_model_files(directory)]


def get_staging_directories(directory: Path) -> list[Path]:
    """Return the temporary directories of the new bundle and of the previous one."""
    return [directory.with_name(f".{directory.name}.{suffix}") for suffix in ("new", "old")]


def create_manifest(
    models: dict[ModelName, ModelSpec],
    files: Mapping[str, bytes],
    feature_schema: str,
    metrics: Metrics,
    sources: list[str],
) -> Manifest:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}
    digest = hashlib.sha256(msgspec.json.encode([models, hashes])).hexdigest()
    version = f"{datetime.now(UTC):%Y.%m.%d}-{digest[:8]}"
    return Manifest(
        version=version,
        feature_schema=feature_schema,
        models=models,
        metrics=metrics,
        sources=sources,
        files=hashes,
    )


def write_bundle(directory: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Build and verify the bundle in a staging directory, then rename it. Other files are preserved."""
    directory = directory.resolve()
    staging_directory, backup_directory = get_staging_directories(directory)
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        if directory.exists():
            shutil.copytree(directory, staging_directory, symlinks=True)
        staging_directory.mkdir(parents=True, exist_ok=True)
        for path in _list_model_files(staging_directory):
            if path.name not in files:  # The others are replaced, which keeps their modes.
                path.unlink()
        for name, content in {
            **files,
            MANIFEST_NAME: msgspec.json.format(msgspec.json.encode(manifest)) + b"\n",
        }.items():
            write_atomically(staging_directory / name, content)
        load_bundle(staging_directory, allow_any_schema=True).check_vectors()
        if directory.exists():
            shutil.rmtree(backup_directory, ignore_errors=True)
            directory.rename(backup_directory)
        staging_directory.rename(directory)
        sync_directory(directory.parent)
    finally:
        if backup_directory.exists() and not directory.exists():
            backup_directory.rename(directory)
        shutil.rmtree(staging_directory, ignore_errors=True)
    shutil.rmtree(backup_directory, ignore_errors=True)


def _list_model_files(directory: Path) -> list[Path]:
    return [path for pattern in _MODEL_FILE_PATTERNS for path in directory.glob(pattern)]


def _is_bundle(directory: Path) -> bool:
    return (directory / MANIFEST_NAME).is_file() and any(directory.glob(_MODEL_FILE_PATTERNS[0]))
