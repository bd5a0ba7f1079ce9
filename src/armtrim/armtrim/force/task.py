"""One force task, from zeroing the sensor to resting again. It runs inside the controller."""

from enum import Enum

import numpy as np

from armtrim.arrays import Array
from armtrim.control.monitors import REST_S
from armtrim.control.pid import INTEGRAL_FRACTION
from armtrim.control.setpoints import Setpoint
from armtrim.force.admittance import Press, Spring, TargetFilter, joint_mobility
from armtrim.force.expiry import TargetAges
from armtrim.force.joint_reference import JointReference
from armtrim.force.monitor import TaskMonitor
from armtrim.force.policy import PolicyRunner
from armtrim.force.tool import METRIC, Pose, Tool, length
from armtrim.force.wrench import WrenchEstimator, WrenchSensor
from armtrim.limits import clamp
from armtrim.model.dynamics import Physics
from armtrim.model.friction import ROTOR
from armtrim.robot.robot import Robot

ZEROING_S = 0.3
MAX_LETTING_GO_S = 1.0  # after the demand has reached zero
STILL_M_S = 1e-5
ARRIVED_M = 0.001  # a target pose that is nearer than this has nothing left to expire
CREEP_RAD_S = 0.005  # below this speed a joint's integral grows more slowly, and at rest not at all
VELOCITY_FILTER_S = 0.03


class Stage(Enum):
    """The stages of a force task, in order. One that is stopped while zeroing rests at once."""

    ZEROING = "zeroing"
    ACTIVE = "active"
    STOPPING = "stopping"
    RESTING = "resting"  # until the reference node has caught up with where the task ended


class ForceTask:
    """Makes the controller's setpoints from the target pose, the target force and the wrench.

    It keeps an integral of its own, so that a fault drops at once whatever pressed on the surface.

    Args:
        robot: An arm whose profile has a `force` section.
        physics: Its physical model.
        tool: Its tool.
        stiffness: That of the spring, (6,).
        sensorless: Whether to estimate the wrench from the joint torques.
        timeout_s: The age at which a target expires, or None if targets never do.

    Attributes:
        stage: How far the task has come.
        problem: Why it must end in a fault, or an empty string.
        expiry: Which target has expired and what followed, or an empty string.
        extra: Torque to add to the feedforward, (n,): the integral, and the pressing force.
        target_force: The force that the tool is to exert, (3,).
        source: What gives the wrench.
        wrench: The wrench on the tool, (6,).
        pose: The TCP's measured pose. Like `target_filter`, it exists from `begin` on.
        target_filter: The motion toward the target pose.
        press: The force loop, while a force is held or let go.
        policy_runner: What runs the force policy, if there is one.
    """

    def __init__(
        self,
        robot: Robot,
        physics: Physics,
        tool: Tool,
        stiffness: Array,
        sensorless: bool,
        timeout_s: float | None,
    ) -> None:
        assert robot.profile.force is not None
        self._robot = robot
        self._tool = tool
        self._settings = robot.profile.force
        self._rotor_inertia = physics.actuators.coefficients[:, ROTOR]
        self._kp = np.array(robot.drive.gains.kp)
        self._kd = np.array(robot.drive.gains.kd)
        self._ki = np.array(robot.drive.gains.ki)
        self._max_integral = INTEGRAL_FRACTION * robot.limits.torque
        self._spring = Spring(stiffness, self._settings.max_speed_m_s)
        self._reference = JointReference(robot, physics, tool)
        self._monitor = TaskMonitor(robot)
        self._ages = TargetAges(timeout_s)

        self.stage = Stage.ZEROING
        self.problem = ""
        self.expiry = ""
        self.extra: Array = np.zeros(len(robot.joints))
        self.target_force: Array = np.zeros(3)
        self.source: WrenchSensor | WrenchEstimator
        if sensorless:
            expects_moments = bool(self._spring.compliant[3:].any())
            self.source = WrenchEstimator(robot, physics, expects_moments)
        else:
            self.source = WrenchSensor(robot, tool)
        self.wrench: Array = np.zeros(6)
        self.press: Press | None = None
        self.policy_runner: PolicyRunner | None = None

        self._new_target: Pose | None = None  # it waits here until zeroing is over
        self._integral: Array = np.zeros(len(robot.joints))
        self._filtered_velocity: Array = np.zeros(len(robot.joints))
        self._yielded: Array = np.zeros(6)  # the step from the filtered target to the reference
        self._deflection_at_start: Array = np.zeros(6)
        self._wrench_at_start: Array = np.zeros(6)
        self._in_stage_s = 0.0
        self._let_go_s = 0.0

    def begin(self, setpoint: Setpoint, command: Array) -> None:
        """Start from the controller's last setpoint and command."""
        self._reference.begin(setpoint)
        self.pose = self._reference.pose
        self.target_filter = TargetFilter(self.pose, self._settings.max_speed_m_s)
        self._joint_mobility = joint_mobility(
            self._robot, self._tool, self._rotor_inertia, setpoint.position
        )
        self._effort_at_start = command - setpoint.torque

    @property
    def setpoint(self) -> Setpoint:
        """The setpoint of this cycle."""
        return self._reference.setpoint

    @property
    def rested(self) -> bool:
        """Whether it has rested so long that every window in flight is for the final pose."""
        return self.stage is Stage.RESTING and self._in_stage_s >= REST_S

    @property
    def target_pose(self) -> Pose:
        """The latest target, or the filtered pose if the tool is braking."""
        return self._new_target or self.target_filter.target or self.target_filter.pose

    def aim(self, target: Pose) -> None:
        """Set the pose to move toward."""
        self._new_target = target
        self._ages.renew_pose()
        self.expiry = ""

    def exert(self, force: Array) -> None:
        """Set the force to exert, (3,)."""
        self.target_force = force
        self._ages.renew_force()
        self.expiry = ""

    def stop(self) -> None:
        """Let go of the force, brake, and then rest."""
        self.target_force = np.zeros(3)
        self._brake()
        if self.stage is Stage.ZEROING:
            self._enter(Stage.RESTING)
        elif self.stage is Stage.ACTIVE:
            self._enter(Stage.STOPPING)

    def advance(self, position: Array, velocity: Array, command: Array, elapsed_s: float) -> None:
        """Take a joint state and the last command, and update `setpoint`, `extra` and `problem`."""
        self.pose, jacobian = self._tool.at(position)
        self._in_stage_s += elapsed_s
        self._expire_targets(elapsed_s)
        if self.stage is Stage.RESTING:
            return

        if isinstance(self.source, WrenchEstimator):
            self.source.put_command(command, self.setpoint, self._reference.torque_bias)
            self.wrench = self.source.wrench(position, velocity, jacobian, elapsed_s)
        else:
            self.problem = self.source.check(elapsed_s)
            if self.problem:
                return
            self._read_sensor(self.source)

        if self.stage is not Stage.ZEROING:
            self._move(position, elapsed_s)
        elif self._in_stage_s >= ZEROING_S:
            self._finish_zeroing()

        error = self._robot.limits.difference(self.setpoint.position, position)
        self._integrate(error, velocity, elapsed_s)
        self.extra = self._integral
        if self.press is not None:
            force_n = self._pressing_force_n(self.press, error, velocity, elapsed_s)
            self.extra = self._integral + force_n * self.press.direction @ jacobian[:3]
        self.problem = self._first_problem(command, jacobian, elapsed_s)

    def _brake(self) -> None:
        self._new_target = None
        self.target_filter.target = None

    def _expire_targets(self, elapsed_s: float) -> None:
        """End the task if its force has expired, and brake if only its pose has.

        The task ends so that a sender which is too slow cannot poke again and again, each time with
        a new allowance of travel. Without a force it goes on, so that a spring stays compliant.
        """
        ages = self._ages
        ages.advance(elapsed_s)
        if ages.force_expired and self.target_force.any():
            self.expiry = f"no target force came for {ages.timeout_s:g} s, so the task was stopped"
            self.stop()
        elif ages.pose_expired and self._is_under_way():
            self.expiry = f"no target came for {ages.timeout_s:g} s, so the tool stopped short"
            self._brake()

    def _is_under_way(self) -> bool:
        return self._new_target is not None or self.target_filter.distance_m > ARRIVED_M

    def _enter(self, stage: Stage) -> None:
        self.stage = stage
        self._in_stage_s = 0.0

    def _read_sensor(self, sensor: WrenchSensor) -> None:
        if not sensor.has_reading:
            self._in_stage_s = 0.0  # zeroing counts from the first reading
            return
        if self.stage is Stage.ZEROING:
            sensor.zero(self.pose)
        self.wrench = sensor.wrench(self.pose)

    def _finish_zeroing(self) -> None:
        self._deflection_at_start = self._reference.pose.step_to(self.pose)
        if isinstance(self.source, WrenchEstimator):
            self._wrench_at_start = self.wrench  # what the model lacks must not move a spring
        self._enter(Stage.ACTIVE)

    def _move(self, position: Array, elapsed_s: float) -> None:
        """Advance the setpoint by the motion toward the target, plus that of yielding."""
        planned = self.target_filter
        if self._new_target is not None:
            planned.target = self._new_target
            self._new_target = None
        self._update_press(elapsed_s)
        planned.advance(elapsed_s)
        yielding = self._admittance_twist(elapsed_s)
        pose_before = planned.pose.moved(self._yielded - planned.twist * elapsed_s)
        self._yielded = self._yielded + yielding * elapsed_s
        twist = yielding + planned.twist
        self._reference.advance(pose_before, twist, planned.acceleration, elapsed_s)
        if self.stage is Stage.STOPPING and self.press is None:
            self._rest_if_still(twist, position)

    def _admittance_twist(self, elapsed_s: float) -> Array:
        """Return the twist of yielding: that of a press along its direction, else the spring's."""
        jacobian = self._reference.jacobian
        mobility = (jacobian * self._joint_mobility) @ jacobian.T
        spring_wrench = self.wrench - self._wrench_at_start
        press = self.press
        if press is not None:
            along = float(press.direction @ mobility[:3, :3] @ press.direction)
            press.advance(self.wrench[:3], along, self.target_filter.twist[:3], elapsed_s)
            spring_wrench[:3] -= press.direction * (press.direction @ spring_wrench[:3])

        twist = np.zeros(6)
        if self._spring.compliant.any():
            deflection = self._reference.pose.step_to(self.pose) - self._deflection_at_start
            # With no mobility, the spring comes to rest where it is.
            spring_mobility = mobility.diagonal() if self.stage is Stage.ACTIVE else np.zeros(6)
            self._spring.advance(spring_wrench, deflection, spring_mobility, elapsed_s)
            twist += self._spring.twist
        if press is not None:
            twist[:3] += press.direction * (press.speed_m_s - press.direction @ twist[:3])
        return twist

    def _rest_if_still(self, twist: Array, position: Array) -> None:
        """Rest where the arm is, since closing the last error would be a motion after the task."""
        if length(METRIC * twist) < STILL_M_S:
            error = self._robot.limits.difference(self.setpoint.position, position)
            self._integral = self._integral + self._kp * error
            self._reference.rest_at(self.setpoint.position - error)
            self._enter(Stage.RESTING)

    def _update_press(self, elapsed_s: float) -> None:
        """Begin a press, pass the target force on to it, or end it once it has let go.

        A force in another direction waits until the present one has been let go.
        """
        size_n = length(self.target_force)
        if self.press is None:
            if size_n == 0:
                return
            self.press = Press(self.target_force / size_n, self._settings)
            self.target_filter.begin_press(self.press.direction)
        press = self.press
        same_direction = press.direction @ self.target_force > 0.9999 * size_n
        press.target_n = size_n if same_direction else 0.0

        policy_acts = self.policy_runner is not None and self.policy_runner.active
        if press.target_n != 0 or press.demand_n != 0 or policy_acts:
            self._let_go_s = 0.0
            return
        self._let_go_s += elapsed_s
        if abs(press.speed_m_s) < 20 * STILL_M_S or self._let_go_s > MAX_LETTING_GO_S:
            # The tool stays where the press took it, and travel counts anew from there.
            self.target_filter.end_press(self._yielded - self._spring.offset)
            self._yielded = self._spring.offset
            self.press = None

    def _integrate(self, error: Array, velocity: Array, elapsed_s: float) -> None:
        """Advance the integral of each joint that moves the way that its reference does.

        Against static friction it would wind up until the joint jumps, and the force with it.
        """
        gain = min(elapsed_s / VELOCITY_FILTER_S, 1.0)
        self._filtered_velocity += (velocity - self._filtered_velocity) * gain
        wanted = self.setpoint.velocity
        common_speed = np.minimum(np.abs(wanted), np.sign(wanted) * self._filtered_velocity)
        moving = np.clip(common_speed / CREEP_RAD_S, 0.0, 1.0)
        integral = self._integral + moving * self._ki * error * elapsed_s
        self._integral = clamp(integral, -self._max_integral, self._max_integral)

    def _pressing_force_n(
        self, press: Press, error: Array, velocity: Array, elapsed_s: float
    ) -> float:
        """Return the force to feed forward along the pressing direction, with the policy's part."""
        if self.policy_runner is None:
            return press.feedforward_n
        spring = self._kp * error
        damper = self._kd * (self.setpoint.velocity - velocity)
        torques = np.array([spring, damper, self.setpoint.torque])
        forces_n = torques @ self._reference.inverse_jacobian[:, :3] @ press.direction
        return press.feedforward_n + self.policy_runner.advance(press, forces_n, elapsed_s)

    def _first_problem(self, command: Array, jacobian: Array, elapsed_s: float) -> str:
        effort = command - self.setpoint.torque - self._effort_at_start
        return (
            self._monitor.check_wrench(self.wrench)
            or self._monitor.check_travel(self._yielded, self.press)
            or self._monitor.check_effort(effort, jacobian)
            or self._monitor.check_oscillation(self._spring.offset, self.press, elapsed_s)
            or self._reference.problem
        )
