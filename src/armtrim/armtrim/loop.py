"""`Loop`: the whole control path in one object, with no ROS."""

import math
import os
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array, as_floats
from armtrim.control.controller import Controller
from armtrim.control.faults import COLLIDED, Fault, FaultCode
from armtrim.control.feedforward import DynamicsStage, ModelWindow, PolicyStage
from armtrim.control.repeats import RepeatStage, replaces_feedforward
from armtrim.control.supervisor import Event, Mode
from armtrim.distillation.in_process import OnlineLearning
from armtrim.distillation.repeats import RepeatLearner
from armtrim.errors import ArmtrimError, InputError
from armtrim.estimation.blocks import Sample, source_for
from armtrim.estimation.stated_load import checked_load
from armtrim.force.control import ForceControl
from armtrim.model.dynamics import Physics
from armtrim.model.version import Version, as_commanded, commanded
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.streams import validated_stream
from armtrim.reference.waypoints import Waypoints, validated_on_clock
from armtrim.registry.store import load_version
from armtrim.robot.robot import Robot, require_robot
from armtrim.signals import Motion


class Loop:
    """Feedback, model torque and the learned residual, from the same stages that the nodes run.

    It is live from its first `step`, and holds the pose it finds there until `follow` or `stream`
    gives it a motion. The attributes `controller`, `learning` and `repeats` are for armtrim's own
    tools.

    Args:
        robot: From `load_robot`, with a profile that can drive an arm.
        model: A model folder or the name of a shipped model; None for the URDF alone.
        adapt: Whether to learn online, with automatic promotion and rollback. A move that comes
            again and again also gets a correction of its own. The learning runs inside `step`,
            which then takes about a second now and then: it suits simulation and replay, and
            hardware needs the nodes. The model folder is not written.
    """

    def __init__(
        self,
        robot: Robot,
        model: str | os.PathLike[str] | Version | None = None,
        *,
        adapt: bool = False,
    ) -> None:
        require_robot(robot)
        version = model if isinstance(model, Version) else load_version(robot, model)
        self.robot = robot
        self._stops_at_contact = robot.drive.safety.on_collision == "hold"
        self.learning: OnlineLearning | None = None
        if adapt or self._stops_at_contact:
            self.learning = self._new_learning(version)
            self.learning.estimator.adapt = adapt
            self.learning.trainer.adapt = adapt
        self.repeats = RepeatLearner(robot, version, "recorded") if adapt else None

        version = as_commanded(version, robot)
        self._reference = self._new_reference()
        self._dynamics = DynamicsStage(robot, version)
        self._policy = PolicyStage(robot, version)
        self._repeat_stage = RepeatStage(robot, version)
        self.controller = Controller(robot, version)
        self.controller.keeps_tracking = adapt
        # The first step issues its own windows before it needs them, so it can follow at once.
        self.controller.handle(Event.ENABLE)
        self._estimate: Physics | None = None
        self._requested: Motion | None = None  # a motion that awaits the first step
        self._first_setpoints: list[Waypoints] = []  # and the messages of a stream that do
        self._stream_has_news = False

    @property
    def fault(self) -> str | None:
        """Why the loop stopped following, or None. A fault latches: the loop holds from then on."""
        fault = self.controller.fault
        return None if fault is None else fault.text

    @property
    def notices(self) -> list[str]:
        """Clipped offsets, the latest collisions and changes of payload or friction, and wear.

        They are for people to read. All but the first need `adapt` or `safety.on_collision: hold`.
        """
        clipping = list(self.controller.clipping.values())
        if self.learning is None:
            return clipping
        estimator = self.learning.estimator
        events = [f"{event.start_s:.1f} s: {event.text}" for event in estimator.events.latest]
        return clipping + events + estimator.warnings

    @cached_property
    def force(self) -> ForceControl:
        """Starts, steers and stops force control.

        Raises:
            InputError: If the profile has no `force`, or its command mode cannot do it.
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
        motion is quintic. It must end at rest, and stays there. A small gap to a first point that
        is due at once, or too soon, is closed smoothly within the limits.

        A motion that is given before the first `step` can be compared with the time and the arm's
        pose only at that step. If it is refused then, the loop faults and holds.

        Args:
            times: (T,), increasing, in seconds on `step`'s clock.
            positions: (T, n), in the order of `robot.joints`; so are the next two.
            velocities: (T, n).
            accelerations: (T, n).

        Raises:
            InputError: If the points are malformed, are past, start too far away, end in motion or
                pass a limit. The present reference then stays.
            ArmtrimError: During a force task.
        """
        self._require_no_task()
        points = Waypoints(
            as_floats("times", times),
            as_floats("positions", positions),
            as_floats("velocities", velocities),
            as_floats("accelerations", accelerations),
        )
        knots = validated_on_clock(points, self.robot)
        last_step_s = self.controller.states.time
        if not (self._reference.started and math.isfinite(last_step_s)):
            self._requested = knots
            self._first_setpoints = []
        elif self.controller.mode is Mode.FOLLOWING:
            # A motion that ends by the next step is left to end, or its last acceleration would
            # bend the whole way to a first point that is far ahead.
            next_step_s = last_step_s + self.robot.drive.period_s
            self._start_motion(next_step_s if knots.time[0] > next_step_s else last_step_s, knots)

    def stream(self, times: ArrayLike, positions: ArrayLike) -> None:
        """Follow one more set-point of a stream, or a chunk of them, from the next `step` on.

        The points take the place of any that were to come from their first time on, and of a motion
        from `follow`. The reference predicts beyond the last point, and keeps the limits: a point
        out of range is clamped, and a jump is approached. A call that repeats the last one, or that
        begins before it, is ignored. If no more points come, the arm ends at the last one.

        Args:
            times: One time or (T,), increasing, in seconds on `step`'s clock. They may be slightly
                past.
            positions: (n,) or (T, n), in the order of `robot.joints`.

        Raises:
            InputError: If the points are malformed, or their times are far from `step`'s. The
                present reference then stays.
            ArmtrimError: During a force task.
        """
        self._require_no_task()
        time = np.atleast_1d(as_floats("times", times))
        position = np.atleast_2d(as_floats("positions", positions))
        points = validated_stream(Waypoints(time, position), self.robot)
        last_step_s = self.controller.states.time
        if not (self._reference.started and math.isfinite(last_step_s)):
            self._requested = None
            self._first_setpoints.append(points)
        elif self.controller.mode is Mode.FOLLOWING:
            self._add_to_stream(points, last_step_s, last_step_s + self.robot.drive.period_s)

    def set_payload(self, mass_kg: float, centre_m: ArrayLike = (0.0, 0.0, 0.0)) -> None:
        """Say what the arm carries from the next `step` on, beyond what it was identified with.

        The feedforward carries it at once, and neither its coming nor its going is a collision.
        With `adapt`, `notices` says so if the part weighs something else.

        Args:
            mass_kg: The part's mass. Zero says that it has been put down.
            centre_m: Its centre of mass, (3,), in the last joint's frame.

        Raises:
            InputError: If no such part can be in this arm's gripper. The last statement then stays.
        """
        load = checked_load(self.robot, mass_kg, centre_m)
        since_s = self.controller.states.time + self.robot.drive.period_s / 2
        self.controller.stated.put(since_s, load)
        self._dynamics.stated.put(since_s, load)
        if self.learning is not None:
            self.learning.estimator.stated.put(since_s, load)
            self.learning.trainer.stated.put(since_s, load)
        for window, model in self._dynamics.process_again(since_s):
            self._take_window(window, model)

    def step(
        self, time: float, position: ArrayLike, velocity: ArrayLike, effort: ArrayLike | None = None
    ) -> Array:
        """Return the command for one joint state, (n,), in the order of `robot.joints`.

        It is a torque, a position or a velocity, as the profile's `command` says. In the
        trajectory mode it is what the stock controller would send on its interface.

        A bad state (NaN, a wrong length, a jump, time that runs back or leaps) sets `fault` and
        gives the safe command. `effort` is in the driver's units. Only learning and collision
        detection use it.

        Raises:
            InputError: On an arm that takes positions, until one state has had a valid position.
        """
        position = self._per_joint(position)
        velocity = self._per_joint(velocity)
        self._follow_stream()
        request = self.controller.request_windows(time, position)
        if request is not None:
            self._issue_windows(request)
            self._learn_repeats(time)
        is_awaited = self._requested is not None or self._first_setpoints
        if is_awaited and self._reference.started and math.isfinite(time):
            self._start_first_motion(time)
        effort = None if effort is None else self._per_joint(effort)
        command = self.controller.step(time, position, velocity, effort)
        if self.learning is not None and self.controller.mode is Mode.FOLLOWING:
            assert self.controller.setpoint is not None
            target = self.controller.setpoint.position
            sample = Sample(time, position, self._per_joint(effort), command, velocity, target)
            self._learn(self.learning, sample)
        return command.copy()

    def set_version(self, version: Version, effective_s: float) -> None:
        """Put a version's policy and repeats in force from `effective_s` on, as a promotion does.

        Its physical model arrives as the estimator's next report.
        """
        self._policy.set_version(version, effective_s)
        self.controller.set_model(policy=version.policy, effective_s=effective_s)
        rollbacks = 0 if self.learning is None else self.learning.promotion.rollbacks
        self._repeat_stage.set_version(version, effective_s, rollbacks)
        if self.repeats is not None:
            self.repeats.set_version(version, effective_s, rollbacks)

    def _new_reference(self) -> ReferenceGenerator:
        return ReferenceGenerator(self.robot)

    def _new_learning(self, version: Version) -> OnlineLearning:
        source = source_for(self.robot, commanding=True)
        return OnlineLearning(self.robot, version, "recorded", source)

    def _require_no_task(self) -> None:
        if self.controller.task is not None:
            raise ArmtrimError("a force task is running: steer it with force.aim, or stop it")

    def _per_joint(self, values: ArrayLike | None) -> Array:
        """Return (n,) floats. Anything malformed becomes NaN, which the controller rejects."""
        shape = self.robot.home.shape
        try:
            array = np.array(values, dtype=float)
        except (TypeError, ValueError):
            return np.full(shape, np.nan)
        return array if array.shape == shape else np.full(shape, np.nan)

    def _issue_windows(self, request: WindowRequest) -> None:
        """Do the work of the reference, dynamics and policy nodes."""
        for window in self._reference.answer(request):
            self._take_window(window, self._dynamics.process(window))
        if not self.controller.replays:
            self.controller.trail.streamed_until_s = self._reference.streamed_until_s

    def _take_window(self, window: Motion, model: ModelWindow) -> None:
        setpoints = self.controller.setpoints
        setpoints.add_reference(window)
        setpoints.add_model(model)
        setpoints.add_residual(model.motion.time, self._policy.process(model))
        time, rows = self._repeat_stage.process(window, float(np.ravel(model.payload_kg)[0]))
        setpoints.repeats.add(time, rows)
        if self.learning is not None:
            self.learning.canary.note_repeat(float(time[0]), replaces_feedforward(rows))

    def _start_first_motion(self, time: float) -> None:
        knots = self._requested
        messages = self._first_setpoints
        self._requested = None
        self._first_setpoints = []
        if self.controller.mode is not Mode.FOLLOWING:
            return
        try:
            if knots is not None:
                self._start_motion(time, knots)
            for points in messages:
                self._add_to_stream(points, time, time)
            self._follow_stream()
        except InputError as error:
            text = f"the motion was refused: {error}"
            self.controller.hold(Fault(FaultCode.REFERENCE_INVALID, text))

    def _start_motion(self, time: float, knots: Motion) -> None:
        self._reference.replace(knots, time)
        self._issue_windows(WindowRequest(time, rest_at=None))

    def _add_to_stream(self, points: Waypoints, from_s: float, now: float) -> None:
        """The reference may change from the last step on, so that the next one shows it."""
        self._issue_windows(WindowRequest(from_s, rest_at=None))
        self._reference.allow_changes_from(from_s)
        self._stream_has_news |= self._reference.add_to_stream(points, now)

    def _follow_stream(self) -> None:
        if self._stream_has_news and self.controller.mode is Mode.FOLLOWING:
            self._reference.follow_stream()
            self._issue_windows(WindowRequest(self._reference.earliest_s, rest_at=None))
        self._stream_has_news = False

    def _learn(self, learning: OnlineLearning, sample: Sample) -> None:
        """Do the work of the estimator, trainer and keeper nodes."""
        estimate, training_result = learning.observe(sample)
        if estimate is not None:
            self._take_estimate(*estimate)
        if self.repeats is not None:
            if learning.estimator.contact.touching:
                self.repeats.note_contact(sample.time)
            if training_result is not None:
                in_force = learning.version
                training_result = self.repeats.with_repeats(sample.time, training_result, in_force)
        setpoint = self.controller.setpoint
        assert setpoint is not None
        effective_s = learning.supervise(
            sample, setpoint.position, setpoint.velocity, training_result
        )
        if effective_s is not None:
            self.set_version(learning.version, effective_s)
        if self._stops_at_contact and learning.estimator.contact.touching:
            self.controller.stop_at_measured_pose(COLLIDED, blocked=True)

    def _learn_repeats(self, time: float) -> None:
        if self.repeats is not None:
            report = self.repeats.observe(time, self.controller.take_tracking())
            if report is not None:
                self._repeat_stage.set_report(report)

    def _take_estimate(self, effective_s: float, physics: Physics) -> None:
        if physics is not self._estimate:
            self._estimate = physics
            if self.repeats is not None:
                self.repeats.estimates.put(effective_s, physics)
            physics = commanded(physics, self.robot)
            self._dynamics.estimates.put(effective_s, physics)
            self.controller.set_model(physics=physics, effective_s=effective_s)
