import json
from pathlib import Path

import numpy as np

from flowwarden.models.encoder import PLAIN_ENCODER, Encoder
from flowwarden.models.interpreter import QuantizedNetwork
from flowwarden_trainer.checkpoints import CheckpointCache
from flowwarden_trainer.data.captures import Attack, Capture
from flowwarden_trainer.encoder import read_benign_inputs, train_encoder
from flowwarden_trainer.export.converter import convert_graph
from flowwarden_trainer.settings import EncoderSettings

RECORDINGS = Path(__file__).parents[2] / "recordings/train"


def test_attack_captures_do_not_train_the_encoder():
    path = RECORDINGS / "attack/hydra-ftp_0.pcap.gz"
    assert len(read_benign_inputs([Capture(path, ())])) > 0
    assert len(read_benign_inputs([Capture(path, (Attack("brute-force", (), ()),))])) == 0


def test_training_is_deterministic_and_keeps_the_scale_of_plain_distances(monkeypatch):
    monkeypatch.setattr(
        "flowwarden_trainer.encoder.quantize_graphs", lambda graphs: list(map(convert_graph, graphs))
    )
    inputs = read_benign_inputs([Capture(path, ()) for path in sorted(RECORDINGS.glob("benign/*_1.pcap.gz"))])
    settings = EncoderSettings(latent_size=5, epochs=1)
    trained, retrained = (train_encoder(inputs, settings, 0, CheckpointCache()) for _ in range(2))
    assert trained.files == retrained.files
    assert trained.results["quantization_error"] < 0.3

    encoder = Encoder(QuantizedNetwork(trained.files["encoder.tflite"]), 5)
    vectors = json.loads(trained.files["encoder-vectors.json"])
    assert encoder.encode(np.array(vectors["inputs"], np.uint8)).tolist() == vectors["latent_means"]
    rows = np.random.default_rng(0).permutation(inputs)
    latent, plain = (
        np.linalg.norm(np.diff(each.encode(rows), axis=0), axis=1) for each in (encoder, PLAIN_ENCODER)
    )
    is_near = (plain > 2) & (plain < 6)
    assert 0.8 < np.median(latent[is_near] / plain[is_near]) < 1.25
