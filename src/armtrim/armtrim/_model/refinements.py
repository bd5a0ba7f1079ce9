"""Terms that a joint gets only where they help on held-out data. All are linear in their weights,
and none grows faster than the load or depends on a tracking error."""

import numpy as np

from armtrim._arrays import Array
from armtrim._model.presliding import WIDTHS_RAD
from armtrim._motion import Motion

_SPEEDS_RAD_S = np.array([0.1, 0.3, 1.0])
# The last three are the learned residual: curves over speed, load and angle with no physics given.
SIZES = {
    "presliding_nm": len(WIDTHS_RAD),
    "directional_nm": 1,
    "load_gain": 1,
    "speed_curve_nm": len(_SPEEDS_RAD_S),
    "load_speed_curve": len(_SPEEDS_RAD_S),
    "angle_curve_nm": 2,
}
FRICTION_GROUPS = ("presliding_nm", "directional_nm", "speed_curve_nm", "load_speed_curve")
_ENDS = np.cumsum(list(SIZES.values())).tolist()
GROUPS = {name: slice(end - SIZES[name], end) for name, end in zip(SIZES, _ENDS, strict=True)}
WIDTH = _ENDS[-1]


def refinement_basis(motors: Motion, direction: Array, load: Array, deflection: Array) -> Array:
    """(T, n, WIDTH). Presliding only delays the friction's sign: it adds none in steady motion."""
    speeds = np.tanh(motors.velocity[..., None] / _SPEEDS_RAD_S)
    direction, load, angle = direction[..., None], load[..., None], motors.position[..., None]
    columns = (deflection - direction, np.abs(direction), load, speeds, np.abs(load) * speeds)
    return np.concatenate([*columns, np.sin(angle), np.cos(angle)], axis=-1)


def without_negative_load_friction(weights: Array, load_friction: Array) -> Array:
    """A fit on a lightly loaded joint may have friction fall with load. Under a payload that would
    push the joint along, so the curve is scaled until it no longer does at any speed."""
    curve = weights[:, GROUPS["load_speed_curve"]]
    lowest = (curve @ np.tanh(np.geomspace(0.01, 10, 40) / _SPEEDS_RAD_S[:, None])).min(axis=1)
    share = np.minimum(np.maximum(load_friction, 0.0) / np.maximum(-lowest, 1e-12), 1.0)
    weights = weights.copy()
    weights[:, GROUPS["load_speed_curve"]] *= np.where(lowest < 0, share, 1.0)[:, None]
    return weights
