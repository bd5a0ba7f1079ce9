"""Turns references, positions and commands into the data on which a policy's tracking is fitted.

A stretch tells what the tracking error would have been under any policy:

    error = direct + G(acts * (lack - policy(observation)))

G is the closed loop's response. None of the other parts depends on the feedforward that was in
force at the time, so neither an earlier policy nor a repeat correction can mislead a fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from armtrim.arrays import Array, Mask, resample
from armtrim.control.feedforward import DynamicsStage, ModelWindow
from armtrim.control.flexible_joints import SpringLead
from armtrim.control.output import output_for
from armtrim.control.setpoints import Setpoint
from armtrim.estimation.blocks import MAX_GAP_CYCLES, MAX_GAP_S, SATURATION
from armtrim.estimation.model_error import ErrorModel
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.friction import ROTOR, VISCOUS
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import Version, as_commanded, commanded
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, differentiate, low_pass

STRETCH_S = 1.0
# Filters and the policy's context need this much before and after a stretch.
BEFORE_S = 0.3
AFTER_S = 0.15
MAX_STEP_S = 0.005  # Faster samples are decimated.
MOVING_RAD_S = 0.002
JUMP_RAD_S2 = 200.0  # No arm follows a reference that accelerates faster.
NEAR_MOTION_S = 0.3  # Only so much of a rest is kept, on each side of a motion.
REFERENCE_SMOOTHING_S = 0.002
ERROR_SMOOTHING_S = 0.005


class Tracking(NamedTuple):
    """A reference, with the position and the command that answered it. Signals are (T, n)."""

    time: Array
    target: Array
    position: Array
    command: Array


@dataclass(frozen=True, eq=False)
class Stretch:
    """About a second of evenly sampled tracking. Signals are (T, n), unless they say otherwise.

    Attributes:
        time: (T,).
        observation: (T, columns), what a policy sees of the reference.
        lack: The feedforward that is wanted beyond the physical model's, in the command's unit.
        acts: Where a change of the feedforward moves the joint. One that is stuck ignores torque.
        direct: The part of the error that does not pass through the loop, in radians.
        measured: The tracking error that the arm had, in radians.
        payload_jacobian: (T, n, 4), the derivative of the model's torque by the payload.
        tracking: What it was made from, at the control rate and with any rest.
        physics: The physical model that `lack` counts from.
    """

    time: Array
    observation: Array
    lack: Array
    acts: Mask
    direct: Array
    measured: Array
    payload_jacobian: Array
    tracking: Tracking
    physics: Physics


def sample_step_s(robot: Robot) -> float:
    """Return the time between a stretch's samples, which is a whole number of control cycles."""
    cycle_s = robot.drive.period_s
    return cycle_s * max(int(MAX_STEP_S / cycle_s + 0.01), 1)


class StretchMaker:
    """Makes stretches of one run, which must be given in order of time.

    Attributes:
        duration_s: The time from the start of one stretch to that of the next.
    """

    def __init__(self, robot: Robot, version: Version) -> None:
        self._robot = robot
        self._cycle_s = robot.drive.period_s
        self._step_s = sample_step_s(robot)
        self._stride = round(self._step_s / self._cycle_s)
        self.duration_s = round(STRETCH_S / self._step_s) * self._step_s
        self._dynamics = DynamicsStage(robot, as_commanded(version, robot))
        self._error_model = ErrorModel(robot, "command")
        self._physics: Physics | None = None

    def make(self, tracking: Tracking, start_s: float, physics: Physics) -> Stretch | None:
        """Return the stretch that begins at `start_s`, on top of the stored `physics`.

        The result is None if the reference rests or jumps, or if the samples do not cover the
        stretch and its margins, are not finite, or reach the torque limit.
        """
        even = self._evenly(tracking, start_s)
        if even is None:
            return None
        reference = differentiate(even.time, even.target, REFERENCE_SMOOTHING_S, None)
        if np.abs(reference.acceleration).max() > JUMP_RAD_S2:
            return None
        moving = (np.abs(reference.velocity) > MOVING_RAD_S).any(axis=1)
        near_motion = maximum_filter1d(moving, 2 * round(NEAR_MOTION_S / self._cycle_s) + 1)
        first = round(BEFORE_S / self._cycle_s)
        core = slice(first, first + round(self.duration_s / self._cycle_s))
        rows = np.arange(core.start, core.stop, self._stride)
        rows = rows[near_motion[rows]]
        if not moving.any() or len(rows) < 2:
            return None

        self._use(physics)
        model = self._dynamics.process(reference, span_s=np.inf)
        error = even.target - even.position
        lack = even.command - self._model_command(reference, model, error)
        if self._robot.drive.interface == "effort":
            lack = lack + self._torque_of(error, reference, model)
            acts = self._slides_along(even.position, model)
            direct = np.zeros_like(error)
        else:
            acts = np.ones(error.shape, bool)
            direct = error
        motion = model.motion
        kept = Motion(
            motion.time[rows],
            motion.position[rows],
            motion.velocity[rows],
            motion.acceleration[rows],
        )
        return Stretch(
            time=even.time[rows],
            observation=model.observation()[rows],
            lack=low_pass(lack, self._cycle_s, self._step_s / 4)[rows],
            acts=acts[rows],
            direct=direct[rows],
            measured=error[rows],
            payload_jacobian=self._error_model.payload_jacobian(kept).astype(np.float32),
            tracking=Tracking(*(signal[core] for signal in even)),
            physics=physics,
        )

    def _evenly(self, tracking: Tracking, start_s: float) -> Tracking | None:
        """Resample the stretch and its margins at the control rate, with no jump of a full turn."""
        cycle_s = self._cycle_s
        cycles = np.arange(-round(BEFORE_S / cycle_s), round((STRETCH_S + AFTER_S) / cycle_s))
        time = start_s + cycle_s * cycles
        first, last = np.searchsorted(tracking.time, time[[0, -1]])
        rows = slice(max(first - 1, 0), last + 1)
        stamps = tracking.time[rows]
        if len(stamps) < 2:
            return None
        gaps_s = np.diff([time[0], *stamps, time[-1]])
        if gaps_s.max() > max(MAX_GAP_CYCLES * cycle_s, MAX_GAP_S):
            return None
        target = tracking.target[rows]
        position = tracking.position[rows]
        command = tracking.command[rows]
        if not np.isfinite([target, position, command]).all():
            return None
        limits = self._robot.limits
        interface = self._robot.drive.interface
        if interface == "effort" and (np.abs(command) > SATURATION * limits.torque).any():
            return None
        target = np.where(limits.continuous, np.unwrap(target, axis=0), target)
        position = target + limits.difference(position, target)
        if interface == "position":
            command = target + limits.difference(command, target)
        signals = (resample(time, stamps, signal) for signal in (target, position, command))
        return Tracking(time, *signals)

    def _use(self, physics: Physics) -> None:
        """Take another physical model. Its cross-fade ends within the margin before a stretch."""
        if physics is self._physics:
            return
        robot = self._robot
        self._physics = physics
        self._commanded = commanded(physics, robot)
        self._dynamics.estimates.put(-np.inf, self._commanded)
        self._output = output_for(robot, self._commanded)
        self._springs = SpringLead(robot, self._commanded)
        self._rigid_body = RigidBody(robot, physics.loaded(robot))

    def _model_command(self, reference: Motion, model: ModelWindow, error: Array) -> Array:
        """Return the part of the command that is not to be learned.

        That is the physical model's feedforward and, on an arm that takes velocities, the feedback.
        """
        drive = self._robot.drive
        setpoint = Setpoint(
            reference.position,
            reference.velocity,
            reference.acceleration,
            model.torque,
            self._springs.offset(model.motion, model.torque),
        )
        feedforward = self._output.trimmed_feedforward(setpoint)
        if drive.interface == "velocity":
            return feedforward + np.array(drive.gains.kp) * error
        if drive.interface == "position":
            return feedforward + reference.position
        return feedforward

    def _torque_of(self, error: Array, reference: Motion, model: ModelWindow) -> Array:
        """Return the torque that would have undone the error's own motion, when it had to be sent.

        With the command, which holds the feedback, it makes the torque that the reference needed.
        """
        motion = differentiate(reference.time, error, ERROR_SMOOTHING_S, None)
        terms = self._commanded.actuators.coefficients
        pose = reference.position
        links = self._rigid_body.torque(pose, np.zeros_like(pose), motion.acceleration)
        torque = links - self._rigid_body.gravity(pose)
        torque += terms[:, ROTOR] * motion.acceleration + terms[:, VISCOUS] * motion.velocity
        return resample(self._when_acting(model), reference.time, torque)

    def _slides_along(self, position: Array, model: ModelWindow) -> Mask:
        """Return where each joint moves the way of its reference, when each command acts."""
        time = model.motion.time
        velocity = differentiate(time, position, ERROR_SMOOTHING_S, None).velocity
        velocity = resample(self._when_acting(model), time, velocity)
        wanted = model.motion.velocity
        return (velocity * np.sign(wanted) > MOVING_RAD_S) & (np.abs(wanted) > MOVING_RAD_S / 10)

    def _when_acting(self, model: ModelWindow) -> Array:
        return model.motion.time[:, None] + self._commanded.actuators.delay_s + self._cycle_s / 2


def stretches_of(robot: Robot, version: Version, log: Log) -> Iterator[Stretch]:
    """Yield the usable stretches of a log that holds targets and commands."""
    assert log.target is not None
    assert log.command is not None
    tracking = Tracking(log.time, log.target, log.position, log.command)
    if log.followed is not None:
        tracking = tracking._replace(command=np.where(log.followed[:, None], log.command, np.nan))
    maker = StretchMaker(robot, version)
    numbers = np.unique(np.floor((log.time - log.time[0]) / maker.duration_s))
    for start_s in log.time[0] + BEFORE_S + maker.duration_s * numbers:
        stretch = maker.make(tracking, start_s, version.physics)
        if stretch is not None:
            yield stretch
