"""Designs a motion from which identification learns most: a sum of sines for each joint, faded in
and out, whose coefficients maximise the determinant of the information matrix."""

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
SPEED_UP_S = 0.3  # the acceleration is at most the top speed over this
TORQUE_SHARE = 0.7  # of the limit, by the URDF: the rest is for friction and the rotors
PRISMATIC_M_PER_RAD = 0.1
_DRAWS, _MUTATIONS = 20, 300
_SHRINKS = 60  # to a ten-thousandth
_SEARCH_STEP_S, _ROWS = 0.025, 100
_NOISE_SHARE = 0.002  # of the torque limit
_STILL = np.zeros((3, 1, 1))


@dataclass(frozen=True, eq=False)
class Excitation:
    motion: Motion
    torque: Array  # by the URDF
    condition: float  # of the regressor of what can be identified at all
    random_condition: float  # the median of random motions within the same limits


def design_excitation(
    robot: Robot,
    pose: Array,
    duration_s: float,
    reach_rad: float,
    speed_share: float,
    seed: int,
    touches: Callable[[Array], object] = lambda _: False,
    shake: bool = False,
) -> Excitation:
    """Starts and ends at rest at `pose`, which must be free. `touches` judges positions, (T, n)."""
    designer = _Designer(robot, pose, reach_rad, speed_share, touches)
    random = np.random.default_rng(seed)
    # Longer motions repeat the period.
    coarse = _shapes(min(duration_s, PERIOD_S + 2 * FADE_S), _SEARCH_STEP_S)
    sizes = np.tile(HARMONICS, 2)[:, None] ** -1.0

    def draw() -> Array:
        return random.normal(size=(len(sizes), len(pose))) * sizes

    def strengths(weights: Array) -> Array:
        return designer.strengths(designer.within_limits(coarse, weights))

    draws = [draw() for _ in range(_DRAWS)]
    drawn = [strengths(weights) for weights in draws]
    rank = max(int(np.sum(found > 1e-7 * found[0])) for found in drawn)
    score, index = max((np.log1p(np.square(found)).sum(), k) for k, found in enumerate(drawn))
    best = draws[index]
    for step in np.geomspace(1.0, 0.2, _MUTATIONS):
        rival = best + step * draw() * (np.arange(len(pose)) == random.integers(len(pose)))
        if (found := np.log1p(np.square(strengths(rival))).sum()) > score:
            best, score = rival, found
    conditions = [found[0] / found[rank - 1] for found in (strengths(best), *drawn)]
    shapes = _shapes(duration_s, STEP_S)
    shaking = vibration(shapes.time, len(pose), random) if shake else _STILL
    motion = designer.within_limits(shapes, best, 1, shaking)
    return Excitation(motion, designer.torque(motion), conditions[0], np.median(conditions[1:]))


def _shapes(duration_s: float, step_s: float) -> Motion:
    """The faded sines, cosines and a constant, as the columns of a motion."""
    time = np.linspace(0.0, duration_s, round(duration_s / step_s) + 1)
    rate = 2 * np.pi * np.r_[HARMONICS, HARMONICS, 0] / PERIOD_S
    phase = time[:, None] * rate + np.pi / 2 * (np.arange(len(rate)) >= len(HARMONICS))
    u = np.minimum(np.minimum(time, duration_s - time) / FADE_S, 1.0)[:, None]
    fade = u**3 * (10 - 15 * u + 6 * u**2)
    slope = 30 * (u - u**2) ** 2 * np.sign(duration_s / 2 - time)[:, None] / FADE_S
    bend = 60 * u * (1 - u) * (1 - 2 * u) / FADE_S**2
    wave, wave_rate = np.sin(phase), rate * np.cos(phase)
    acceleration = (bend - fade * rate**2) * wave + 2 * slope * wave_rate
    return Motion(time, fade * wave, slope * wave + fade * wave_rate, acceleration)


class _Designer:
    def __init__(
        self,
        robot: Robot,
        pose: Array,
        reach_rad: float,
        speed_share: float,
        touches: Callable[[Array], object],
    ) -> None:
        self._touches = touches
        limits, self._pose, self._rigid = robot.limits, pose, RigidBody(robot)
        for joint in np.flatnonzero((pose < limits.lower) | (pose > limits.upper)):
            raise InputError(f"the pose is outside the limits of {robot.joints[joint]}")
        self._torque = limits.torque * TORQUE_SHARE
        for joint in np.flatnonzero(np.abs(self._rigid.gravity(pose[None])[0]) >= self._torque):
            cause = f"gravity alone takes over {TORQUE_SHARE:.0%} of the torque limit"
            raise InputError(f"at this pose, {cause} of {robot.joints[joint]}")
        slides = {body.joint for body in robot.bodies if body.prismatic}
        unit = np.array([PRISMATIC_M_PER_RAD if j in slides else 1.0 for j in robot.joints])
        margin = LIMIT_MARGIN * np.minimum(limits.upper - limits.lower, 2 * np.pi)
        self._below = np.clip(pose - limits.lower - margin, 0.0, reach_rad * unit)
        self._above = np.clip(limits.upper - margin - pose, 0.0, reach_rad * unit)
        unlimited = UNLIMITED_SPEED * unit
        self._speed = speed_share * np.where(np.isinf(limits.velocity), unlimited, limits.velocity)
        self._spread, self._scale = inertia_spread(robot).ravel(), torque_scale(robot)

    def torque(self, m: Motion, every: int = 1) -> Array:
        return self._rigid.torque(m.position[::every], m.velocity[::every], m.acceleration[::every])

    def within_limits(
        self, shapes: Motion, weights: Array, every: int = 8, shake: Array = _STILL
    ) -> Motion:
        """As large as the limits allow, about the middle of the room that each joint has. The
        shake may take half of the room to either side, and half of the speed."""
        spare = np.array([np.minimum(self._above, self._below), self._speed]) / 2
        shake = shake * (spare / (np.abs(shake[:2]).max(axis=1) + 1e-12)).min(axis=0).clip(max=1)
        taken, taken_speed = np.abs(shake[:2]).max(axis=1)
        state = np.array([shapes.position, shapes.velocity, shapes.acceleration])
        fade, waves = state[..., -1:], state[..., :-1] @ weights
        room = (self._above + self._below) / 2 - taken
        waves *= room / np.abs(waves[0] / np.maximum(fade[0], 1e-9)).max(axis=0)
        shift = fade * (self._above - self._below) / 2
        q, v, a = waves + shift
        hurry = np.maximum(np.abs(v).max(axis=0), SPEED_UP_S * np.abs(a).max(axis=0))
        size = 1 / np.maximum(hurry / (self._speed - taken_speed), 1.0)
        for _ in range(_SHRINKS):
            state = np.array([self._pose + size * q, size * v, size * a]) + shake
            motion = Motion(shapes.time, *state)
            free = not self._touches(motion.position)
            if free and (np.abs(self.torque(motion, every)) <= self._torque).all():
                return motion
            size, shake = 0.85 * size, 0.85 * shake
        raise InputError("even a tiny motion about this pose collides; choose one with more room")

    def strengths(self, m: Motion) -> Array:
        """The singular values of the regressor, in prior deviations over noise."""
        rows = np.linspace(0, len(m.time) - 1, _ROWS).astype(int)
        q, v, a = m.position[rows], m.velocity[rows], m.acceleration[rows]
        own = np.stack([np.tanh(v / 0.01), v, a, np.ones_like(v)], axis=-1) * 0.05
        own = np.einsum("tnk,nm->tnmk", own, np.diag(self._scale)).reshape(*v.shape, -1)
        table = np.concatenate([self._rigid.regressor(q, v, a) * self._spread, own], axis=-1)
        table = (table / (_NOISE_SHARE * self._scale[:, None])).reshape(-1, table.shape[-1])
        return np.linalg.svd(table, compute_uv=False)
