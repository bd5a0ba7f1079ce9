"""What a policy observes. Training, the loop, the learners and `predict` all build it here."""

import numpy as np
from numpy.typing import ArrayLike

from armtrim._arrays import Array
from armtrim._motion import Motion

LEAD_S = 0.02
# Each of these has one column for each joint.
PER_JOINT = (
    "sin(q)",
    "cos(q)",
    "v",
    "a",
    "tanh(v / 0.002)",
    "tanh(v / 0.04)",
    "tanh((v + 0.02 a) / 0.002)",
    "model_torque",
)
PAYLOAD = "payload_kg"
# What each kind measures, after all of the above. Zeros there give its feedforward part.
KINDS: dict[str, tuple[str, ...]] = {
    "feedforward": (),
    "reactive": ("error", "error_rate"),
}


def observe(motion: Motion, model_torque: Array, payload_kg: ArrayLike = 0.0) -> Array:
    """(..., 8 n + 1). It holds no tracking error, so by itself it adds no feedback gain.

    `payload_kg`, one number or (...), is the estimated mass beyond the version's links.
    """
    q, v, a = motion.position, motion.velocity, motion.acceleration
    signs = (np.tanh(v / 0.002), np.tanh(v / 0.04), np.tanh((v + LEAD_S * a) / 0.002))
    payload = np.broadcast_to(payload_kg, q.shape[:-1])[..., None]
    parts = (np.sin(q), np.cos(q), v, a, *signs, model_torque, payload)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def layout(kind: str, joints: int) -> dict[str, int]:
    """The width of each part of an observation, in order."""
    return {**dict.fromkeys(PER_JOINT, joints), PAYLOAD: 1, **dict.fromkeys(KINDS[kind], joints)}


def columns(kind: str, joints: int) -> dict[str, np.ndarray]:
    """Where each part is."""
    widths = layout(kind, joints)
    ends = np.cumsum(list(widths.values()))
    return {k: np.arange(end - widths[k], end) for k, end in zip(widths, ends, strict=True)}


def width(kind: str, joints: int) -> int:
    return sum(layout(kind, joints).values())
