"""Lays the learner's small actors out as blocks of the policy file's one dense network."""

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actor import HIDDEN, Weights


def side_by_side(
    layers: list[list[Array]],
    views: np.ndarray,
    bound: Array,
    mean: Array,
    spread: Array,
    unit: Array,
) -> Weights:
    """`layers` are three of weights, (n, inputs, outputs), and biases, (n, 1, outputs).

    Spare units get random weights and feed no output, so that the online trainer can use them.
    """
    (first, first_bias), (second, second_bias), (last, last_bias) = layers
    used, random = first_bias.size, np.random.default_rng(0)
    hidden = [random.normal(0, rows**-0.5, (rows, HIDDEN)) for rows in (len(mean), HIDDEN)]
    biases = random.normal(0, 0.1, (2, HIDDEN))
    biases[:, :used] = first_bias.ravel(), second_bias.ravel()
    hidden[0][:, :used], hidden[1][:, :used], output = 0.0, 0.0, np.zeros((HIDDEN, len(bound)))
    for joint, block in enumerate(np.arange(used).reshape(len(bound), -1)):
        # A view may repeat a column.
        np.add.at(hidden[0], np.ix_(views[joint], block), first[joint])
        hidden[1][np.ix_(block, block)], output[block, joint] = second[joint], last[joint, :, 0]
    scaled = (output * unit / bound, last_bias.ravel() * unit / bound)
    return Weights(mean, spread, hidden[0], biases[0], hidden[1], biases[1], *scaled, bound)
