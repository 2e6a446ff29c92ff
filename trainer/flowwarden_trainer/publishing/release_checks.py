"""The checks that a bundle must pass before it is published."""

from pathlib import Path

import msgspec

from flowwarden.bundles.manifest import MANIFEST_NAME, Manifest
from flowwarden.common.errors import FlowwardenError
from flowwarden.sync.download import verify_bundle
from flowwarden_trainer.publishing.state import FileContents

# Tolerances for the variance between training runs on the same data.
RECALL_MARGIN = 0.02
FALSE_POSITIVE_FACTOR = 1.5
FALSE_POSITIVE_MARGIN = 0.001


def read_verified_bundle(directory: Path) -> FileContents:
    """Return the manifest and the files that it lists, which exclude the training report."""
    verify_bundle(directory)
    files = {MANIFEST_NAME: (directory / MANIFEST_NAME).read_bytes()}
    return files | {name: (directory / name).read_bytes() for name in parse_manifest(files).files}


def parse_manifest(files: FileContents) -> Manifest:
    return msgspec.json.decode(files[MANIFEST_NAME], type=Manifest)


def check_for_regression(candidate: Manifest, published: Manifest) -> None:
    new, old, regressions = candidate.metrics, published.metrics, []
    if new.recall < old.recall - RECALL_MARGIN:
        regressions.append(f"recall fell from {old.recall:.2%} to {new.recall:.2%}")
    if new.false_positive_rate > old.false_positive_rate * FALSE_POSITIVE_FACTOR + FALSE_POSITIVE_MARGIN:
        regressions.append(
            f"false-positive rate rose from {old.false_positive_rate:.2%} to {new.false_positive_rate:.2%}"
        )
    if regressions:
        raise FlowwardenError(
            f"bundle {candidate.version} is a regression from the channel's bundle {published.version}: "
            f"{' and '.join(regressions)}; add --force to publish it anyway"
        )
