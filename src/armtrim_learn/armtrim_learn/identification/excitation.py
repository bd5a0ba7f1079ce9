"""Designs the motion from which identification learns most.

Each joint follows a sum of sines, faded in and out. A random search chooses the coefficients that
maximise the determinant of the information matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.dynamics import torque_scale
from armtrim.model.rigid_body import RigidBody
from armtrim.reference.random_motions import vibration
from armtrim.robot.robot import UNLIMITED_SPEED, Robot
from armtrim.signals import Motion
from armtrim_learn.identification.priors import inertia_spread

STEP_S = 0.005
PERIOD_S = 20.0
HARMONICS = np.array([1, 2, 3, 5, 7, 10, 13])
FADE_S = 3.0
LIMIT_MARGIN = 0.05  # of a joint's range
SPEED_UP_S = 0.3  # The acceleration is at most the top speed over this.
TORQUE_FRACTION = 0.7  # of the limit, by the URDF. The rest is for friction and the rotors.
PRISMATIC_M_PER_RAD = 0.1
_RANDOM_STARTS = 20
_MUTATIONS = 300
_SHRINK_FACTOR = 0.85
_MAX_SHRINKS = 60  # to a ten-thousandth of the size
_SEARCH_STEP_S = 0.025
_SEARCH_TORQUE_STRIDE = 8  # The search checks the torque at every so many samples.
_REGRESSOR_ROWS = 100
_NOISE_FRACTION = 0.002  # of the torque limit
_NO_SHAKE = np.zeros((3, 1, 1))


@dataclass(frozen=True, eq=False)
class Excitation:
    """A motion to record for identification.

    Attributes:
        motion: It starts and ends at rest.
        torque: What it takes according to the URDF, (T, n).
        condition: The condition number of the regressor of what can be identified at all.
        random_condition: The median of that over random motions within the same limits.
    """

    motion: Motion
    torque: Array
    condition: float
    random_condition: float


def design_excitation(
    robot: Robot,
    pose: Array,
    duration_s: float,
    reach_rad: float,
    speed_share: float,
    seed: int,
    touches: Callable[[Array], object] = lambda _: False,
    shake: bool = False,
    may_touch: Callable[[Array], object] | None = None,
) -> Excitation:
    """Design a motion that starts and ends at rest at `pose`.

    Args:
        robot: The arm.
        pose: The joint positions about which it moves, which must be free of collisions.
        duration_s: The motion's length. A long motion repeats with the period PERIOD_S.
        reach_rad: How far each joint may go from `pose`.
        speed_share: The fraction of the speed limits that it may use.
        seed: Of the search.
        touches: Says whether any of some positions, (T, n), collides.
        shake: Add a small vibration, which shows the joints' stiffness.
        may_touch: A quicker guess at `touches`, which then judges only the final motion.
    """
    designer = _Designer(robot, pose, reach_rad, speed_share)
    random = np.random.default_rng(seed)
    coarse_basis = _faded_sines(min(duration_s, PERIOD_S + 2 * FADE_S), _SEARCH_STEP_S)
    amplitudes = np.tile(HARMONICS, 2)[:, None] ** -1.0

    def random_weights() -> Array:
        return random.normal(size=(len(amplitudes), len(pose))) * amplitudes

    def singular_values(weights: Array) -> Array:
        motion = designer.within_limits(
            coarse_basis, weights, _SEARCH_TORQUE_STRIDE, _NO_SHAKE, may_touch or touches
        )
        return designer.singular_values(motion)

    starts = [random_weights() for _ in range(_RANDOM_STARTS)]
    spectra = [singular_values(weights) for weights in starts]
    best_score, index = max((_information(values), k) for k, values in enumerate(spectra))
    best = starts[index]
    for step in np.geomspace(1.0, 0.2, _MUTATIONS):
        mutation = step * random_weights()
        joint = random.integers(len(pose))
        candidate = best.copy()
        candidate[:, joint] += mutation[:, joint]
        score = _information(singular_values(candidate))
        if score > best_score:
            best = candidate
            best_score = score

    rank = max(int(np.sum(values > 1e-7 * values[0])) for values in spectra)
    condition = _condition(singular_values(best), rank)
    random_condition = float(np.median([_condition(values, rank) for values in spectra]))
    basis = _faded_sines(duration_s, STEP_S)
    shaking = vibration(basis.time, len(pose), random) if shake else _NO_SHAKE
    motion = designer.within_limits(basis, best, 1, shaking, touches)
    return Excitation(motion, designer.torque(motion), condition, random_condition)


def _information(singular_values: Array) -> float:
    """Return the log determinant of the information matrix, prior included."""
    return float(np.log1p(np.square(singular_values)).sum())


def _condition(singular_values: Array, rank: int) -> float:
    return float(singular_values[0] / singular_values[rank - 1])


def _faded_sines(duration_s: float, step_s: float) -> Motion:
    """Return the sines, the cosines and a constant, faded by a quintic, as a motion's columns."""
    time = np.linspace(0.0, duration_s, round(duration_s / step_s) + 1)
    frequency = 2 * np.pi * np.concatenate([HARMONICS, HARMONICS, [0]]) / PERIOD_S
    is_cosine = np.arange(len(frequency)) >= len(HARMONICS)
    phase = time[:, None] * frequency + np.where(is_cosine, np.pi / 2, 0.0)
    wave = np.sin(phase)
    wave_rate = frequency * np.cos(phase)

    u = np.minimum(np.minimum(time, duration_s - time) / FADE_S, 1.0)[:, None]
    fade = u**3 * (10 - 15 * u + 6 * u**2)
    fade_rate = 30 * (u - u**2) ** 2 * np.sign(duration_s / 2 - time)[:, None] / FADE_S
    fade_acceleration = 60 * u * (1 - u) * (1 - 2 * u) / FADE_S**2

    velocity = fade_rate * wave + fade * wave_rate
    acceleration = (fade_acceleration - fade * frequency**2) * wave + 2 * fade_rate * wave_rate
    return Motion(time, fade * wave, velocity, acceleration)


class _Designer:
    """Scales sums of sines to an arm's limits about one pose, and rates what they would show."""

    def __init__(
        self,
        robot: Robot,
        pose: Array,
        reach_rad: float,
        speed_fraction: float,
    ) -> None:
        limits = robot.limits
        self._pose = pose
        self._rigid_body = RigidBody(robot)
        self._max_torque = limits.torque * TORQUE_FRACTION
        self._inertia_spread = inertia_spread(robot).ravel()
        self._torque_scale = torque_scale(robot)

        outside = (pose < limits.lower) | (pose > limits.upper)
        if outside.any():
            raise InputError(f"the pose is outside the limits of {robot.joints[outside.argmax()]}")
        overloaded = np.abs(self._rigid_body.gravity(pose[None])[0]) >= self._max_torque
        if overloaded.any():
            raise InputError(
                f"at this pose, gravity alone takes over {TORQUE_FRACTION:.0%} of the torque limit "
                f"of {robot.joints[overloaded.argmax()]}"
            )

        prismatic = {body.joint for body in robot.bodies if body.prismatic}
        unit = np.array([PRISMATIC_M_PER_RAD if j in prismatic else 1.0 for j in robot.joints])
        margin = LIMIT_MARGIN * np.minimum(limits.upper - limits.lower, 2 * np.pi)
        self._room_below = np.clip(pose - limits.lower - margin, 0.0, reach_rad * unit)
        self._room_above = np.clip(limits.upper - margin - pose, 0.0, reach_rad * unit)
        speed_limit = np.where(np.isinf(limits.velocity), UNLIMITED_SPEED * unit, limits.velocity)
        self._max_speed = speed_fraction * speed_limit
        self._max_acceleration = limits.acceleration

    def torque(self, motion: Motion, stride: int = 1) -> Array:
        """Return the URDF's torque at every `stride`-th sample."""
        return self._rigid_body.torque(
            motion.position[::stride], motion.velocity[::stride], motion.acceleration[::stride]
        )

    def within_limits(
        self,
        basis: Motion,
        weights: Array,
        stride: int,
        shake: Array,
        touches: Callable[[Array], object],
    ) -> Motion:
        """Return the weighted sum of `basis`, made as large as the limits allow.

        It is centred in the room that each joint has. The position, velocity and acceleration in
        `shake`, (3, T, n), are added to it. The torque is checked at every `stride`-th sample.
        """
        shake = self._limited_shake(shake)
        shake_position, shake_speed = np.abs(shake[:2]).max(axis=1)
        columns = np.array([basis.position, basis.velocity, basis.acceleration])
        fade = columns[..., -1:]
        waves = columns[..., :-1] @ weights
        amplitude = (self._room_above + self._room_below) / 2 - shake_position
        waves *= amplitude / np.abs(waves[0] / np.maximum(fade[0], 1e-9)).max(axis=0)
        q, v, a = waves + fade * (self._room_above - self._room_below) / 2

        needed_speed = np.maximum(np.abs(v).max(axis=0), SPEED_UP_S * np.abs(a).max(axis=0))
        size = 1 / np.maximum(needed_speed / (self._max_speed - shake_speed), 1.0)
        room = np.maximum(self._max_acceleration - np.abs(shake[2]).max(axis=0), 1e-9)
        size /= np.maximum(size * np.abs(a).max(axis=0) / room, 1.0)
        for _ in range(_MAX_SHRINKS):
            state = np.array([self._pose + size * q, size * v, size * a]) + shake
            motion = Motion(basis.time, state[0], state[1], state[2])
            is_free = not touches(motion.position)
            if is_free and (np.abs(self.torque(motion, stride)) <= self._max_torque).all():
                return motion
            size = _SHRINK_FACTOR * size
            shake = _SHRINK_FACTOR * shake
        raise InputError("even a tiny motion about this pose collides; choose one with more room")

    def singular_values(self, motion: Motion) -> Array:
        """Return the singular values of the regressor, in prior deviations over noise."""
        rows = np.linspace(0, len(motion.time) - 1, _REGRESSOR_ROWS).astype(int)
        q = motion.position[rows]
        v = motion.velocity[rows]
        a = motion.acceleration[rows]
        link_columns = self._rigid_body.regressor(q, v, a) * self._inertia_spread
        # Each motor has Coulomb and viscous friction, rotor inertia and an offset.
        terms = np.stack([np.tanh(v / 0.01), v, a, np.ones_like(v)], axis=-1) * 0.05
        motor_columns = np.einsum("tnk,nm->tnmk", terms, np.diag(self._torque_scale))
        table = np.concatenate([link_columns, motor_columns.reshape(*v.shape, -1)], axis=-1)
        table = table / (_NOISE_FRACTION * self._torque_scale[:, None])
        return np.linalg.svd(table.reshape(-1, table.shape[-1]), compute_uv=False)

    def _limited_shake(self, shake: Array) -> Array:
        """Shrink the shake to half of the room to either side, and half of the speed."""
        allowed = np.array([np.minimum(self._room_above, self._room_below), self._max_speed]) / 2
        peaks = np.abs(shake[:2]).max(axis=1) + 1e-12
        return shake * (allowed / peaks).min(axis=0).clip(max=1)
