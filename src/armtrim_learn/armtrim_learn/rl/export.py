"""Lays the learner's small actors out as blocks of the policy file's one dense network."""

import numpy as np

from armtrim.arrays import Array
from armtrim.model.onnx_graph import HIDDEN, Weights


def merge_actors(
    weights: list[Array],
    biases: list[Array],
    actor_columns: np.ndarray,
    bound: Array,
    mean: Array,
    spread: Array,
    unit: Array,
) -> Weights:
    """Return one network that computes what the n actors do.

    Its spare units get random weights and feed no output, so that the online trainer can use them.

    Args:
        weights: Of the actors' three layers, each (n, inputs, outputs).
        biases: Likewise, each (n, 1, outputs).
        actor_columns: The columns of an observation that each actor sees, (n, d).
        bound: The largest action, (n,).
        mean: Of the observation.
        spread: Its standard deviation.
        unit: The unit in which each actor's output counts, (n,).
    """
    random = np.random.default_rng(0)
    first_weight = random.normal(0, len(mean) ** -0.5, (len(mean), HIDDEN))
    second_weight = random.normal(0, HIDDEN**-0.5, (HIDDEN, HIDDEN))
    first_bias, second_bias = random.normal(0, 0.1, (2, HIDDEN))
    last_weight = np.zeros((HIDDEN, len(bound)))

    used = biases[0].size
    first_bias[:used] = biases[0].ravel()
    second_bias[:used] = biases[1].ravel()
    first_weight[:, :used] = 0.0
    second_weight[:, :used] = 0.0
    for joint, block in enumerate(np.arange(used).reshape(len(bound), -1)):
        # An actor may see a column twice, and then its two weights add up.
        np.add.at(first_weight, np.ix_(actor_columns[joint], block), weights[0][joint])
        second_weight[np.ix_(block, block)] = weights[1][joint]
        last_weight[block, joint] = weights[2][joint, :, 0]
    return Weights(
        mean=mean,
        spread=spread,
        first_weight=first_weight,
        first_bias=first_bias,
        second_weight=second_weight,
        second_bias=second_bias,
        last_weight=last_weight * unit / bound,
        last_bias=biases[2].ravel() * unit / bound,
        bound=bound,
    )
