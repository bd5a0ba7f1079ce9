"""The whole control path in one object, with no ROS."""

import math
import os
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.control.controller import Controller, Mode
from armtrim.control.feedforward import DynamicsStage, PolicyStage
from armtrim.control.stop import POSITION, VELOCITY
from armtrim.distillation.in_process import OnlineLearning
from armtrim.errors import ArmtrimError, InputError
from armtrim.estimation.blocks import Sample, source_for
from armtrim.estimation.collision import COLLISION
from armtrim.force.control import ForceControl
from armtrim.model.dynamics import Physics
from armtrim.model.version import Version, as_commanded, commanded
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.waypoints import Waypoints, nearest_turn, require_within_limits, validated
from armtrim.registry.store import load_version
from armtrim.robot.robot import Robot, drive_of, require_robot
from armtrim.signals import Motion


class Loop:
    """Feedback, model torque and the learned residual, from the same stages that the nodes run.

    It is live from its first `step`, and holds the pose it finds there until `follow` gives it a
    motion.

    Args:
        robot: From `load_robot`, with a profile that can drive an arm.
        model: A model folder or the name of a shipped model; None for the URDF alone.
        adapt: Whether to learn online, with automatic promotion and rollback. The learning
            runs inside `step`, which then takes about a second now and then: it suits simulation
            and replay, and hardware needs the nodes. The model folder is not written.
    """

    def __init__(
        self,
        robot: Robot,
        model: str | os.PathLike[str] | Version | None = None,
        *,
        adapt: bool = False,
    ) -> None:
        require_robot(robot)
        self._start(
            robot, model if isinstance(model, Version) else load_version(robot, model), adapt
        )

    def _start(self, robot: Robot, version: Version, adapt: bool) -> None:
        self._stops_at_contact = drive_of(robot).safety.on_collision == "hold"
        self.learning: OnlineLearning | None = None
        if adapt or self._stops_at_contact:
            self.learning = OnlineLearning(
                robot, version, "recorded", source_for(robot, commanding=True)
            )
            self.learning.estimator.adapt = self.learning.trainer.adapt = adapt
        self.robot, version = robot, as_commanded(version, robot)
        self._reference = ReferenceGenerator(robot)
        self._dynamics, self._policy = DynamicsStage(robot, version), PolicyStage(robot, version)
        self.controller = Controller(robot, version)
        self.controller.follow_from_first_state()
        self._estimate: Physics | None = None
        self._requested: Motion | None = None

    @property
    def fault(self) -> str | None:
        """Why the loop stopped following, or None. A fault latches: the loop holds from then on."""
        return self.controller.fault

    @property
    def notices(self) -> list[str]:
        """The latest collisions and changes of payload or friction, then any warnings of wear.

        They are for people to read. Empty without `adapt` or `safety.on_collision: hold`.
        """
        if self.learning is None:
            return []
        estimator = self.learning.estimator
        events = [f"{event.start_s:.1f} s: {event.text}" for event in estimator.events.latest]
        return events + estimator.warnings

    @cached_property
    def force(self) -> ForceControl:
        """Starts, steers and stops force control.

        Raises:
            InputError: If the profile has no `force`, or its command path cannot do it.
        """
        return ForceControl(self.robot, self.controller)

    def follow(
        self,
        times: ArrayLike,
        positions: ArrayLike,
        velocities: ArrayLike,
        accelerations: ArrayLike,
    ) -> None:
        """Replace the reference, from the next `step` on.

        Between points, and from the present reference to a first point that is still ahead, the
        motion is quintic. After the last point it rests there. A first point that is already due
        is taken as it is: feedback closes the gap, or past `safety.max_error_rad` the loop faults.
        The same holds if the way to a first point would pass a position or velocity limit.

        Args:
            times: (T,), increasing, in seconds on `step`'s clock.
            positions: (T, n), in the order of `robot.joints`; so are the next two.
            velocities: (T, n).
            accelerations: (T, n).

        Raises:
            InputError: If the points are malformed or pass a position or velocity limit. The
                present reference then stays.
            ArmtrimError: During a force task.
        """
        if self.controller.task:
            raise ArmtrimError("a force task is running: steer it with force.aim, or stop it")
        arrays = [_floats(values) for values in (times, positions, velocities, accelerations)]
        points = validated(
            Waypoints(arrays[0], arrays[1], arrays[2], arrays[3]), len(self.robot.joints)
        )
        assert points.velocity is not None
        assert points.acceleration is not None
        position = nearest_turn(points.position, points.position[0], self.robot)
        knots = Motion(points.time, position, points.velocity, points.acceleration)
        require_within_limits(Trajectory(knots).settled(), self.robot, start=self.robot.home)
        self._requested = knots

    def step(
        self, time: float, position: ArrayLike, velocity: ArrayLike, effort: ArrayLike | None = None
    ) -> Array:
        """The command for one joint state, (n,), in the order of `robot.joints`.

        It is a torque, a position or a velocity, as the profile's `command` says; on the
        trajectory path, what the stock controller would send on its interface.

        A bad state (NaN, a wrong length, a jump, time that runs back or leaps) sets `fault` and
        gives the safe command. `effort` is in the driver's units. Only learning and the collision
        watch use it.

        Raises:
            InputError: On an arm that takes positions, until one state has had a valid position.
        """
        position, velocity = self._per_joint(position), self._per_joint(velocity)
        if cue := self.controller.cue(time, position):
            self._issue(cue)
        if self._requested is not None and self._reference.started and math.isfinite(time):
            self._take_request(time, self._requested)
        command = self.controller.step(time, position, velocity)
        if self.learning and self.controller.mode is Mode.FOLLOWING:
            sample = Sample(time, position, self._per_joint(effort), command, velocity)
            self._learn(self.learning, sample)
        return command.copy()

    def _per_joint(self, values: ArrayLike | None) -> Array:
        shape = self.robot.home.shape
        try:
            array = np.array(values, dtype=float)
        except (TypeError, ValueError):
            return np.full(shape, np.nan)
        return array if array.shape == shape else np.full(shape, np.nan)

    def _issue(self, cue: WindowRequest) -> None:
        for window in self._reference.answer(cue):
            model = self._dynamics.process(window)
            self.controller.inputs.add_reference(window)
            self.controller.inputs.add_model(model)
            self.controller.inputs.add_residual(model.motion.time, self._policy.process(model))

    def _take_request(self, time: float, knots: Motion) -> None:
        self._requested = None
        if self.controller.mode is Mode.FOLLOWING:
            try:
                self._reference.replace(knots, time)
            except InputError as error:
                self.controller.hold(f"on the way to the first point, {error}")
            else:
                self._issue(WindowRequest(time, None))

    def _learn(self, learning: OnlineLearning, sample: Sample) -> None:
        estimate, result = learning.observe(sample)
        if estimate and estimate[1] is not self._estimate:
            self._estimate, physics = estimate[1], commanded(estimate[1], self.robot)
            for schedule in (self._dynamics.estimates, self.controller.estimated.estimates):
                schedule.put(estimate[0], physics)
        setpoint = self.controller.setpoint
        assert setpoint is not None
        effective_s = learning.supervise(sample, setpoint[POSITION], setpoint[VELOCITY], result)
        if effective_s is not None:
            self._policy.policies.put(effective_s, learning.version.policy)
        if self._stops_at_contact and learning.estimator.contact.touching:
            self.controller.abandon(COLLISION, blocked=True)


def _floats(values: ArrayLike) -> Array:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"a trajectory should be arrays of numbers: {error}") from None
