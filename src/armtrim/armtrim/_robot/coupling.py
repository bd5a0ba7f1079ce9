"""Wrists in which a motor turns with more than one joint."""

from collections.abc import Mapping, Sequence

import numpy as np

from armtrim._arrays import Array

_MAX_CONDITION = 1e3


def coupling_matrix(joints: Sequence[str], also: Mapping[str, Mapping[str, float]]) -> Array | None:
    """C in motor angles = C q, or None where each motor turns with its own joint alone.

    Raises:
        ValueError: The motors could not turn the joints independently.
    """
    matrix = np.eye(len(joints))
    for motor, shares in also.items():
        for joint, share in shares.items():
            if motor in joints and joint in joints:
                matrix[joints.index(motor), joints.index(joint)] = share
    if not np.linalg.cond(matrix) < _MAX_CONDITION:
        raise ValueError("'coupling' leaves the motors unable to turn each joint alone")
    return None if np.array_equal(matrix, np.eye(len(joints))) else matrix
