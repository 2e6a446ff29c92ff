"""The built-in conversation model, for bundles whose data cannot train one.

Flow tables contain no connection sequences, and a sensor without this model cannot distinguish polling from
password guessing.
"""

from flowwarden.bundles.loader import load_bundle
from flowwarden.common.resources import DEFAULT_BUNDLE
from flowwarden.models.spec import ModelSpec


def load_builtin_sequence_model() -> tuple[ModelSpec, dict[str, bytes]]:
    manifest = load_bundle(DEFAULT_BUNDLE).manifest
    names = [name for name in manifest.files if name.startswith("conversation-")]
    return manifest.models["conversation"], {name: (DEFAULT_BUNDLE / name).read_bytes() for name in names}
