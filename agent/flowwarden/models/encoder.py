"""Map connection inputs to the space in which a device's connections are compared with its exemplars."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowwarden.models.connection_features import CONNECTION_FEATURES, STEPS_PER_DOUBLING
from flowwarden.models.preprocessing import INT8_SCALE
from flowwarden.schema.arrays import PackedInputs, Values


class Encoder(NamedTuple):
    """Euclidean distances have the same scale for every encoder: 1 is about one doubling of one input."""

    network: Callable[[Values], Values] | None
    """From `scale_packed_inputs` to the latent means. Without it, the inputs are compared directly."""
    latent_size: int

    def encode(self, inputs: PackedInputs) -> Values:
        """Return an array shaped (records, `latent_size`)."""
        if self.network is None:
            return inputs * np.float32(1 / STEPS_PER_DOUBLING)
        return self.network(scale_packed_inputs(inputs))


PLAIN_ENCODER = Encoder(None, len(CONNECTION_FEATURES))


def scale_packed_inputs(inputs: PackedInputs | Values) -> Values:
    """Map the 256 input values onto the int8 grid of a quantized network, so that none is rounded."""
    return (inputs.astype(np.float32) - 128) * np.float32(INT8_SCALE)
