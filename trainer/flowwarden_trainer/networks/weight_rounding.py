"""Round weights to the int8 grid, with error compensation."""

import numpy as np

from flowwarden.schema.arrays import Values

_DAMPING = 0.01


def round_weights(kernel: Values, bias: Values, rows: Values) -> list[Values]:
    """Return an int8-representable kernel and a bias that approximate the given layer on `rows`.

    The largest weight sets a unit's quantization step, so round-to-nearest distorts its many small ones. Here
    each weight's error is propagated to correlated inputs that are not yet rounded (GPTQ; Frantar et al.,
    2022).
    """
    covariance = np.atleast_2d(np.cov(rows.T)) + _DAMPING * np.eye(len(kernel))
    error_propagation = np.linalg.cholesky(np.linalg.inv(covariance)).T
    max_magnitude = np.abs(kernel).max(axis=0)
    target, rounded, step = kernel.astype(float), kernel.copy(), max_magnitude / 127
    for index, weights in enumerate(kernel):
        nearest = np.clip(np.round(target[index] / step), -127, 127) * step
        rounded[index] = np.where(np.abs(weights) == max_magnitude, weights, nearest)
        target[index:] -= np.outer(
            error_propagation[index, index:],
            (target[index] - rounded[index]) / error_propagation[index, index],
        )
    return [rounded, bias + rows.mean(axis=0) @ (kernel - rounded)]
