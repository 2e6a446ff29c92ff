"""Each injector breaks the next update of a deployment on `v1`, and returns the expected error message."""

import json
import shutil

from flowwarden.bundles.manifest import MAX_BUNDLE_BYTES
from sync.deployment import make_bundle_files

FAULT_INJECTORS = []


def register_injector(injector):
    FAULT_INJECTORS.append(injector)
    return injector


def _flip_bit(paths, offset):
    for path in paths:
        content = bytearray(path.read_bytes())
        content[offset] ^= 1
        path.write_bytes(content)


@register_injector
def corrupt_model_file(deployment):
    deployment.publish_bundle("v2")
    _flip_bit(deployment.repository.glob("targets/stable/*.flow-vae.tflite"), 5000)
    return "does not match its signed hash"


@register_injector
def corrupt_targets_metadata(deployment):
    deployment.publish_bundle("v2")
    _flip_bit(deployment.repository.glob("metadata/*.targets.json"), 300)
    return "does not match its signed hash"


@register_injector
def modify_timestamp(deployment):
    deployment.publish_bundle("v2")
    path = deployment.repository / "metadata/timestamp.json"
    timestamp = json.loads(path.read_text())
    timestamp["signed"]["expires"] = "2200-01-01T00:00:00Z"
    path.write_text(json.dumps(timestamp))
    return "no valid signature"


@register_injector
def serve_html_as_metadata(deployment):
    (deployment.repository / "metadata/timestamp.json").write_text("<html>Please log in</html>")
    return "metadata is invalid"


@register_injector
def sign_with_untrusted_key(deployment):
    shutil.rmtree(deployment.repository)
    shutil.rmtree(deployment.key_directory)
    deployment.publish_bundle("v2")
    return "no valid signature from a trusted key"


@register_injector
def replay_older_metadata(deployment):
    deployment.publish_bundle("v0")
    older_repository = deployment.copy_repository()
    deployment.deploy_bundles("v1")
    deployment.server.directory = str(older_repository)
    return "older version"


@register_injector
def expire_metadata(deployment):
    deployment.publish_unchecked(make_bundle_files("v2"), days_ago=31)
    return "has expired"


@register_injector
def delete_target_file(deployment):
    deployment.publish_bundle("v2")
    next(deployment.repository.glob("targets/stable/*.flow-vae.tflite")).unlink()
    return "a file is missing"


@register_injector
def truncate_download(deployment):
    deployment.publish_bundle("v2")
    deployment.server.body_writer = lambda output, content: output.write(content[:1000])
    return "truncated"


@register_injector
def truncate_download_without_content_length(deployment):
    deployment.server.sends_content_length = False
    truncate_download(deployment)
    return "does not match its signed hash"


@register_injector
def send_oversized_download(deployment):
    def repeat_content(output, content):
        for _ in range(10_000):
            output.write(content)

    deployment.publish_bundle("v2")
    deployment.server.body_writer, deployment.server.sends_content_length = repeat_content, False
    return "exceeded its maximum length"


@register_injector
def stall_download(deployment):
    deployment.publish_bundle("v2")
    deployment.server.body_writer = lambda output, content: deployment.server.shutdown_event.wait(30)
    return "timed out"


@register_injector
def publish_unknown_format(deployment):
    deployment.publish_unchecked(make_bundle_files("v2", format=3, models="another schema"))
    return "has format 3"


@register_injector
def publish_deeply_nested_manifest(deployment):
    deployment.publish_unchecked({"manifest.json": b'{"x":' + b"[" * 10**6})
    return "is corrupt"


@register_injector
def publish_unknown_feature_schema(deployment):
    deployment.publish_unchecked(make_bundle_files("v2", dialect="other-meter"))
    return "flow dialect 'other-meter'"


@register_injector
def publish_unknown_input(deployment):
    models = json.loads(make_bundle_files("v2")["manifest.json"])["models"]
    models["flow"]["inputs"][0] = "Unknown Feature"
    deployment.publish_unchecked(make_bundle_files("v2", models=models))
    return "Unknown Feature"


@register_injector
def publish_wrong_test_vectors(deployment):
    vectors = json.loads(make_bundle_files("v2")["flow-vectors.json"])
    vectors["probabilities"] = [row[1:] + row[:1] for row in vectors["probabilities"]]
    deployment.publish_unchecked(make_bundle_files("v2", {"flow-vectors.json": json.dumps(vectors).encode()}))
    return "test vectors"


@register_injector
def publish_wrong_encoder_vectors(deployment):
    vectors = json.loads(make_bundle_files("v2")["encoder-vectors.json"])
    vectors["latent_means"].reverse()
    files = {"encoder-vectors.json": json.dumps(vectors).encode()}
    deployment.publish_unchecked(make_bundle_files("v2", files))
    return "the encoder of bundle v2 gives wrong outputs"


@register_injector
def publish_encoder_of_other_inputs(deployment):
    files = {"encoder.tflite": make_bundle_files("v2")["flow-vae.tflite"]}
    deployment.publish_unchecked(make_bundle_files("v2", files))
    return "its encoder have inconsistent shapes"


@register_injector
def publish_invalid_model(deployment):
    deployment.publish_unchecked(make_bundle_files("v2", {"flow-vae.tflite": b"not a model" * 10}))
    return "is corrupt"


@register_injector
def publish_path_traversal(deployment):
    files = make_bundle_files("v2", {"../../escaped": b"text"})
    del files["../../escaped"]
    deployment.publish_unchecked(files)
    return "path outside its directory"


@register_injector
def publish_oversized_bundle(deployment):
    deployment.publish_unchecked(make_bundle_files("v2", {"padding": bytes(MAX_BUNDLE_BYTES)}))
    deployment.server.intercepted_file = "padding"
    deployment.server.body_writer = lambda *_: None
    return "exceeds the size limit of 32 MiB"
