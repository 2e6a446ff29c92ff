import json
import shutil

import pytest

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import DEFAULT_BUNDLE


def edit_manifest(directory, apply_edit):
    manifest = json.loads((directory / "manifest.json").read_text())
    apply_edit(manifest)
    (directory / "manifest.json").write_text(json.dumps(manifest))


def extend_file(path):
    with path.open("ab") as file:
        file.truncate(2**34)


@pytest.mark.parametrize(
    ("corrupt_bundle", "expected_error"),
    [
        (lambda bundle: (bundle / "manifest.json").unlink(), "not a bundle"),
        (lambda bundle: (bundle / "manifest.json").write_text("{"), "corrupt"),
        (lambda bundle: (bundle / "flow-vae.tflite").unlink(), "flow-vae.tflite"),
        (lambda bundle: (bundle / "flow-vae.tflite").write_bytes(b"x"), "hash"),
        (lambda bundle: extend_file(bundle / "flow-vae.tflite"), "size limit"),
        (lambda bundle: edit_manifest(bundle, lambda manifest: manifest.update(format=99)), "format 99"),
        (
            lambda bundle: edit_manifest(bundle, lambda manifest: manifest["files"].pop("encoder.tflite")),
            "'encoder.tflite' is missing",
        ),
        (
            lambda bundle: edit_manifest(bundle, lambda manifest: manifest.update(dialect="other")),
            "dialect 'other'",
        ),
        (
            lambda bundle: edit_manifest(bundle, lambda manifest: manifest["files"].update({"../x": ""})),
            "corrupt",
        ),
        (
            lambda bundle: edit_manifest(
                bundle, lambda manifest: manifest["models"]["flow"]["classes"].pop()
            ),
            "inconsistent shapes",
        ),
        (
            lambda bundle: edit_manifest(
                bundle, lambda manifest: manifest["models"]["flow"]["inputs"].__setitem__(0, "Unknown")
            ),
            "Unknown",
        ),
    ],
)
def test_a_corrupt_or_incompatible_bundle_is_rejected_with_its_cause(
    tmp_path, corrupt_bundle, expected_error
):
    directory = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    corrupt_bundle(directory)
    with pytest.raises(FlowwardenError, match=expected_error):
        load_bundle(directory)
