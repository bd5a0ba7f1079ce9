"""Precomputed motions, with what the feedforward makes of them.

The motions lie end to end in one buffer, and every twin reads it at a place of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from armtrim.arrays import Array
from armtrim.control.feedforward import DynamicsStage, ModelWindow
from armtrim.distillation.tracking_data import feedforward_of
from armtrim.model.dynamics import Physics
from armtrim.model.onnx_graph import Actor
from armtrim.model.policy import width
from armtrim.model.version import Version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

HOLD_S = 0.01  # An action that lasts a single cycle moves the arm less than the noise does.
MOTION_S = 10.0
RUN_ON_S = 0.1  # The feedforward reads ahead, so episodes end this long before a motion does.
# The buffer's channels: the reference, and the model's torque.
CHANNELS = 4
POSITION, VELOCITY, ACCELERATION, TORQUE = range(CHANNELS)


class ReferenceBuffer:
    """Motions at the control rate, and a policy's observation for each step along them.

    Args:
        robot: The arm.
        version: The model, after `as_commanded`.
        motions: The references, sampled at the control rate.
        estimates: The physical model that the feedforward has on each of them.
        context: Whether the observations hold the context.
        repeating: Whether each motion ends where it began, so that an episode can go round it.

    Attributes:
        hold_cycles: The control cycles in one step, for which an action is held.
        lead_cycles: A stock controller sends the position, or the feedforward, that is due this
            many cycles later.
        rows: (cycles, CHANNELS, n).
        observations: (steps, columns). A held action stands in for those of several cycles, so
            each is that of the middle one.
        motion_of_step: (steps,), the index of the motion.
        next_step: (steps,), the step that follows each, or -1 at the end of a motion.
        starts: The steps at which an episode may begin.
        spans: Which cycles of each motion are in the buffer.
    """

    def __init__(
        self,
        robot: Robot,
        version: Version,
        motions: Sequence[Motion],
        estimates: Sequence[Physics],
        context: bool,
        repeating: bool,
    ) -> None:
        drive = robot.drive
        self.hold_cycles = max(round(HOLD_S / drive.period_s), 1)
        self.lead_cycles = 1 if drive.streams else 0
        self._robot = robot
        self._version = version
        self._motions = motions
        self._estimates = estimates
        run_on = round(RUN_ON_S / drive.period_s)
        steps = [(len(motion.time) - run_on) // self.hold_cycles for motion in motions]
        # Each motion has one step more, which no episode takes, for its last step to look into.
        self.spans = [slice((count + 1) * self.hold_cycles) for count in steps]

        seen = width("feedforward", len(robot.joints), context)
        middles = np.arange(max(steps) + 1) * self.hold_cycles + self.hold_cycles // 2
        rows = []
        observations = []
        for motion, model, span in zip(motions, self._models(), self.spans, strict=True):
            channels = (motion.position, motion.velocity, motion.acceleration, model.torque)
            rows.append(np.stack(channels, axis=1)[span])
            observed = middles[: span.stop // self.hold_cycles] + self.lead_cycles
            observations.append(model.observation()[observed, :seen])
        self.rows = np.concatenate(rows)
        self.observations = np.concatenate(observations)

        self.motion_of_step = np.repeat(np.arange(len(steps)), np.add(steps, 1))
        ends = np.cumsum(np.add(steps, 1))
        self.next_step = np.arange(1, ends[-1] + 1)
        self.next_step[ends - 1] = -1
        if repeating:
            self.next_step[ends - 2] = ends - 1 - steps
        self.starts = np.flatnonzero(self.next_step >= 0)

    def residual_of(self, actor: Actor) -> Array:
        """Return the feedforward part of an actor's output in every cycle, (cycles, n)."""
        parts = [
            feedforward_of(actor, model.observation()[span])
            for model, span in zip(self._models(), self.spans, strict=True)
        ]
        return np.concatenate(parts)

    def _models(self) -> Iterator[ModelWindow]:
        for motion, physics in zip(self._motions, self._estimates, strict=True):
            stage = DynamicsStage(self._robot, replace(self._version, physics=physics))
            yield stage.process(motion, span_s=np.inf)


def random_motions(robot: Robot, random: np.random.Generator, count: int) -> list[Motion]:
    """Return motions from home to home."""
    period_s = robot.drive.period_s
    time = period_s * np.arange(round((MOTION_S + RUN_ON_S) / period_s))
    return [_training_trajectory(robot, random, number).sample(time) for number in range(count)]


def _training_trajectory(robot: Robot, random: np.random.Generator, number: int) -> Trajectory:
    """Return moves with pauses or, every third time, a sweep in which joints reverse separately."""
    moves = random_trajectory(robot, random, MOTION_S)
    if number % 3 != 2:
        return moves
    # The sweep passes through every other knot, which leaves out the pauses, and ends at home.
    time = np.append(moves.knots.time[::2][:-1], MOTION_S)
    poses = np.vstack([moves.knots.position[::2][:-1], robot.home])
    if len(time) < 3:
        return moves
    size = random.uniform(0.05, 0.8, len(robot.joints))
    spline = CubicSpline(time, robot.home + size * (poses - robot.home), bc_type="clamped")
    acceleration = spline(time, 2)
    acceleration[[0, -1]] = 0.0
    return Trajectory(Motion(time, spline(time), spline(time, 1), acceleration))
