"""The two stages that run ahead of the controller: model torque, then the policy's residual."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.friction import Presliding
from armtrim.model.policy import Policy, observe, unit_of
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import COMPLIANCE, LAG, Servos, integral_correction, twist
from armtrim.model.version import Version
from armtrim.robot.robot import Robot, drive_of
from armtrim.signals import Motion
from armtrim.timing import FADE_S, TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, Schedule

# MERGED: What an elastic arm's position servos must be sent on top of the path's own offset.

SAME_POSE_RAD = 1e-3


class SpringLead:
    """The servos' compliance includes the springs', so the path already lifts the sag, also while
    it holds or brakes. But it bends them by the motor's whole torque, where only the link's acts
    on them, and it sends the twist one servo lag too late to cancel any ringing. Nor has it the
    memory to follow a servo's integral, without which the motor misses the twist by as much."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self._springs: Array | None = None
        springs = physics.actuators.springs
        if springs is not None and physics.servos and drive_of(robot).interface == "position":
            self._springs = springs
            self._links, self._urdf = RigidBody(robot, physics.loaded(robot)), RigidBody(robot)
            self._lag_s = physics.servos.coefficients[:, LAG]
        self._integrals = physics.servo_integrals
        # A new motion has the windows ahead issued again, so all of those are kept.
        self._held: deque[tuple[Motion, Array]] = deque(maxlen=WINDOWS_AHEAD + 2)

    def offset(self, motion: Motion, torque: Array) -> Array:
        """(T, n), given the model's torque for the motion. It dies away at rest."""
        if self._springs is None:
            return np.zeros_like(torque)
        load = self._links.torque(motion.position, motion.velocity, motion.acceleration)
        # A reference has no noise to smooth, and smoothing would leave seams between windows.
        angle, rate, _ = twist(load, motion.step_s, self._springs, span_s=0.0)
        lead = angle + self._lag_s * rate - self._springs[:, 0] * torque
        return lead + self._giving_way(motion, torque)

    def forget(self) -> None:
        """The next motion does not go on from any before it."""
        self._held.clear()

    def _giving_way(self, motion: Motion, torque: Array) -> Array | float:
        if (integrals := self._integrals) is None:
            return 0.0
        gravity, start = self._urdf.gravity(motion.position), self._held_before(motion)
        way, held = integral_correction(integrals, torque, gravity, motion.step_s, start)
        self._held.append((motion, held))
        return way

    def _held_before(self, motion: Motion) -> Array | None:
        """None unless the motion goes on from an earlier one, in time and in place."""
        start = motion.time[0]
        while self._held and self._held[-1][0].time[0] > start + TOLERANCE_S:
            self._held.pop()
        if not self._held:
            return None
        before, held = self._held[-1]
        if before.time[0] > start - TOLERANCE_S:  # this one takes its place
            self._held.pop()
        row = np.abs(before.time - start).argmin()
        near = np.abs(before.position[row] - motion.position[0]).max() < SAME_POSE_RAD
        return held[row] if near and abs(before.time[row] - start) < motion.step_s else None


Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class ModelWindow:
    """At each time of `motion`: the reference one delay later, and the torque that it needs."""

    motion: Motion
    torque: Array
    payload_kg: Array | float = 0.0  # (T, 1): the mass that `torque` carries beyond the links

    def observation(self) -> Array:
        return observe(self.motion, self.torque, np.ravel(self.payload_kg))


class CrossFade(Generic[Value]):
    """Blends the output of one setting into that of the next, so that no change is a step."""

    def __init__(self) -> None:
        self._settings: list[tuple[float, Value]] = []

    def output(self, time: Array, setting: Value, evaluate: Callable[[Value], Array]) -> Array:
        if not self._settings or self._settings[-1][1] is not setting:
            self._settings.append((float(time[0]), setting))
        while len(self._settings) > 1 and not 0 <= time[0] - self._settings[1][0] < FADE_S:
            del self._settings[0]
        output = evaluate(self._settings[0][1])
        for since, later in self._settings[1:]:
            share = np.clip((time - since) / FADE_S, 0.0, 1.0)[:, None]
            output = output + share * (evaluate(later) - output)
        return output


class DynamicsStage:
    def __init__(self, robot: Robot, version: Version) -> None:
        self.trim = True  # False: the URDF alone
        self.estimates = Schedule(version.physics)  # as commanded
        self._robot = robot
        self._nominal, self._trimmed = map(self._setting, (Physics.nominal(robot), version.physics))
        # A command stays on for a whole cycle, so on average it acts half a cycle late.
        self._hold_s = drive_of(robot).period_s / 2
        self._fade: CrossFade[tuple[TorqueModel, Physics]] = CrossFade()
        self._presliding = Presliding()

    def process(self, window: Motion, span_s: float = WINDOW_S) -> ModelWindow:
        """Covers the first `span_s` of a window that runs on for at least one delay more."""
        start = float(window.time[0])
        if (physics := self.estimates.at(start)) is not self._trimmed[1]:
            self._trimmed = self._setting(physics)
        setting = self._trimmed if self.trim else self._nominal
        time = window.time[window.time <= start + span_s + TOLERANCE_S]
        refined = physics.actuators.refinements is not None
        slip = self._presliding.along(physics.actuators.motors(window)) if refined else None

        def torque_and_mass(setting: tuple[TorqueModel, Physics]) -> Array:
            model, actuators = setting[0], setting[1].actuators
            needed = model.torque(window, actuators, slip)
            due = resample(time[:, None] + actuators.delay_s + self._hold_s, window.time, needed)
            return np.column_stack([due, np.full(len(time), setting[1].payload[0])])

        ahead = time[:, None] + setting[1].actuators.delay_s + self._hold_s
        state = (window.position, window.velocity, window.acceleration)
        motion = Motion(time, *(resample(ahead, window.time, values) for values in state))
        faded = self._fade.output(time, setting, torque_and_mass)
        return ModelWindow(motion, faded[:, :-1], faded[:, -1:])

    def _setting(self, physics: Physics) -> tuple[TorqueModel, Physics]:
        return TorqueModel(self._robot, physics.loaded(self._robot)), physics


def residual_scales(robot: Robot, physics: Physics) -> dict[str, Array | float]:
    """By a policy's unit. On a position arm, a torque becomes an offset through the compliance."""
    servos = physics.servos or Servos.nominal(robot)
    per_nm = servos.coefficients[:, COMPLIANCE] if unit_of(robot) == "rad" else 1.0
    return {"N m": per_nm, "rad": 1.0}


class PolicyStage:
    def __init__(self, robot: Robot, version: Version) -> None:
        self.trim = True  # False: no residual
        self._per_unit = residual_scales(robot, version.physics)
        self._springs = SpringLead(robot, version.physics)
        self.policies = Schedule(version.policy)
        self._fade: CrossFade[Policy | None] = CrossFade()

    def process(self, window: ModelWindow) -> Array:
        """The residual at each of the window's times, (T, n): a torque or a position offset."""
        time, observation = window.motion.time, window.observation()
        lead = self._springs.offset(window.motion, window.torque)

        def residual(policy: Policy | None) -> Array:
            if policy is None:
                return np.zeros_like(window.torque)
            return lead + self._per_unit[policy.purpose.unit] * policy.residual(observation)

        policy = self.policies.at(float(time[0]))
        return self._fade.output(time, policy if self.trim else None, residual)
