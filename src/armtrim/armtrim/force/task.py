"""One force task, from zeroing the sensor to resting again. It runs inside the controller."""

from enum import Enum

import numpy as np

from armtrim.arrays import Array
from armtrim.control.monitors import REST_S, SWING_RAD, OscillationMonitor
from armtrim.control.pid import INTEGRAL_SHARE
from armtrim.control.setpoints import Setpoint
from armtrim.force.admittance import Follower, Press, Spring, TargetFilter, joint_mobility
from armtrim.force.policy import Reflex
from armtrim.force.tool import METRIC, Pose, Tool, length
from armtrim.force.wrench import Sensor, Sensorless
from armtrim.limits import clamp
from armtrim.model.dynamics import Physics
from armtrim.model.friction import ROTOR
from armtrim.robot.robot import Robot, drive_of

# MERGED: What ends a force task in a fault, apart from a bad sensor and a pose out of reach.

FRICTION_SHARE = 0.15  # of the torque limit: what feedback may spend on unmodelled friction
SWING_M, LEAST_SWING_N = 0.004, 6.0  # from peak to peak; a force may swing by its own size


class TaskLimits:
    """Each check gives the cause, or an empty string."""

    def __init__(self, robot: Robot) -> None:
        assert robot.profile.force is not None
        self._robot, self._settings = robot, robot.profile.force
        self._swings, self._still = OscillationMonitor(7), np.zeros(7)

    def of_wrench(self, wrench: Array) -> str:
        if (force := length(wrench[:3])) > self._settings.max_force_n:
            return f"the force on the tool is {force:.0f} N, above 'force.max_force_n'"
        if (moment := length(wrench[3:])) > self._settings.max_moment_nm:
            return f"the moment on the tool is {moment:.1f} N m, above 'force.max_moment_nm'"
        return ""

    def of_travel(self, yielded: Array, press: Press | None) -> str:
        settings = self._settings
        if length(yielded[:3]) > settings.max_travel_m:
            found = "no surface was found" if press and not press.touched else "the tool gave way"
            return f"{found} over all of 'force.max_travel_m', {settings.max_travel_m:g} m"
        if length(yielded[3:]) > settings.max_turn_rad:
            return f"the tool gave way over all of 'force.max_turn_rad', {settings.max_turn_rad:g}"
        return press.problem if press else ""

    def of_effort(self, effort: Array, jacobian: Array) -> str:
        """What the sensor cannot see: a link that hits something, or its own failure."""
        allowed = self._settings.max_force_n * np.linalg.norm(jacobian[:3], axis=0)
        over = np.abs(effort) > allowed + FRICTION_SHARE * self._robot.limits.torque
        if not over.any():
            return ""
        joint, size = self._robot.joints[over.argmax()], abs(effort[over.argmax()])
        return f"{joint} pushes with {size:.0f} N m more than it should need"

    def of_swings(self, offset: Array, press: Press | None, elapsed_s: float) -> str:
        error = press.error_n / max(press.demand_n, LEAST_SWING_N) if press else 0.0
        swings = SWING_RAD * np.append(METRIC * offset / SWING_M, error)
        self._swings.observe(swings, self._still, elapsed_s)
        return "" if self._swings.joint is None else "the tool oscillates"


ZEROING_S = 0.3
MAX_LETTING_GO_S = 1.0  # after the demand has reached zero
STILL_M_S = 1e-5
CREEP_RAD_S, SPEED_LAG_S = 0.005, 0.03


class Stage(Enum):
    ZEROING = "zeroing"
    ACTIVE = "active"
    STOPPING = "stopping"
    RESTING = "resting"  # until the reference node has caught up with where the task ended


class ForceTask:
    """Its integral is its own, so a fault drops at once whatever pressed on the surface."""

    def __init__(
        self, robot: Robot, physics: Physics, tool: Tool, stiffness: Array, sensorless: bool
    ) -> None:
        assert robot.profile.force is not None
        self.stage, self.problem = Stage.ZEROING, ""
        self.force: Array = np.zeros(3)  # asked for
        self.wrench: Array = np.zeros(6)  # on the tool
        self.press: Press | None = None
        self.reflex: Reflex | None = None
        self.extra: Array = np.zeros(len(robot.joints))  # torque beyond the joint feedback's
        self._integral: Array = np.zeros(len(robot.joints))
        self._speed: Array = np.zeros(len(robot.joints))  # measured, and smoothed
        self._robot, self._tool, self._settings = robot, tool, robot.profile.force
        self._rotors = physics.actuators.coefficients[:, ROTOR]
        self._spring = Spring(stiffness, self._settings.max_speed_m_s)
        self._follower, self._limits = Follower(robot, physics, tool), TaskLimits(robot)
        turns = bool(self._spring.soft[3:].any())
        self.source = Sensorless(robot, physics, turns) if sensorless else Sensor(robot, tool)
        gains = drive_of(robot).gains
        self._kp, self._kd, self._ki = (np.array(k) for k in (gains.kp, gains.kd, gains.ki))
        self._most_integral = INTEGRAL_SHARE * robot.limits.torque
        self._yielded: Array = np.zeros(6)  # from the guide to the reference
        self._sag_at_start: Array = np.zeros(6)
        self._wrench_at_start: Array = np.zeros(6)
        self._stage_s = self._let_go_s = 0.0

    def begin(self, setpoint: Setpoint, command: Array) -> None:
        self._follower.begin(setpoint)
        self.pose = self._follower.pose
        self.guide = TargetFilter(self.pose, self._settings.max_speed_m_s)
        self.aimed_at: Pose | None = None
        self._mobility = joint_mobility(self._robot, self._tool, self._rotors, setpoint.position)
        self._effort_at_start = command - setpoint.torque

    @property
    def setpoint(self) -> Setpoint:
        return self._follower.setpoint

    @property
    def rested(self) -> bool:
        """Whether every window in flight should by now be for the final pose."""
        return self.stage is Stage.RESTING and self._stage_s >= REST_S

    def stop(self) -> None:
        self.force, self.aimed_at, self.guide.target = np.zeros(3), None, None
        if self.stage in (Stage.ZEROING, Stage.ACTIVE):
            self._enter(Stage.STOPPING if self.stage is Stage.ACTIVE else Stage.RESTING)

    def advance(self, position: Array, velocity: Array, command: Array, elapsed_s: float) -> None:
        """`command` is the last one. Sets `setpoint` and `extra`, or else `problem`."""
        self.pose, jacobian = self._tool.at(position)
        self._stage_s += elapsed_s
        if self.stage is Stage.RESTING:
            return
        if isinstance(source := self.source, Sensorless):
            source.commanded(command, self.setpoint, self._follower.bias)
            self.wrench = source.wrench(position, velocity, jacobian, elapsed_s)
        elif problem := source.problem(elapsed_s):
            self.problem = problem
            return
        elif self.stage is Stage.ZEROING and not source.zero(self.pose):
            self._stage_s = 0.0
        else:
            self.wrench = source.wrench(self.pose)
        if self.stage is not Stage.ZEROING:
            self._move(position, elapsed_s)
        elif self._stage_s >= ZEROING_S:
            self._sag_at_start = self._follower.pose.step_to(self.pose)
            if isinstance(source, Sensorless):  # what the model lacks must not move a spring
                self._wrench_at_start = self.wrench
            self._enter(Stage.ACTIVE)
        error = self._robot.limits.difference(self.setpoint.position, position)
        # It grows only while a joint moves the way that its reference does. Against static
        # friction it would wind up until the joint jumps, and the force with it.
        self._speed = self._speed + (velocity - self._speed) * min(elapsed_s / SPEED_LAG_S, 1.0)
        wanted = self.setpoint.velocity
        both = np.minimum(np.abs(wanted), np.sign(wanted) * self._speed)
        moving = np.clip(both / CREEP_RAD_S, 0.0, 1.0)
        grown = self._integral + moving * self._ki * error * elapsed_s
        self.extra = self._integral = clamp(grown, -self._most_integral, self._most_integral)
        if press := self.press:
            force_n = press.feed_n
            if self.reflex:
                damper = self._kd * (self.setpoint.velocity - velocity)
                torques = np.array([self._kp * error, damper, self.setpoint.torque])
                efforts = torques @ self._follower.inverse[:, :3] @ press.direction
                force_n += self.reflex.advance(press, efforts, elapsed_s)
            self.extra = self._integral + force_n * press.direction @ jacobian[:3]
        limits, effort = self._limits, command - self.setpoint.torque - self._effort_at_start
        self.problem = (
            limits.of_wrench(self.wrench)
            or limits.of_travel(self._yielded, press)
            or limits.of_effort(effort, jacobian)
            or limits.of_swings(self._spring.offset, press, elapsed_s)
            or self._follower.problem
        )

    def _enter(self, stage: Stage) -> None:
        self.stage, self._stage_s = stage, 0.0

    def _move(self, position: Array, elapsed_s: float) -> None:
        guide, spring, jacobian = self.guide, self._spring, self._follower.jacobian
        if self.aimed_at is not None:
            guide.target, self.aimed_at = self.aimed_at, None
        self._choose_press(elapsed_s)
        guide.advance(elapsed_s)
        mobility = (jacobian * self._mobility) @ jacobian.T
        wrench, twist, press = self.wrench - self._wrench_at_start, np.zeros(6), self.press
        if press:
            direction = press.direction
            along = float(direction @ mobility[:3, :3] @ direction)
            press.advance(self.wrench[:3], along, guide.twist[:3], elapsed_s)
            wrench[:3] -= direction * (direction @ wrench[:3])
        if spring.soft.any():
            sag = self._follower.pose.step_to(self.pose) - self._sag_at_start
            spring.advance(
                wrench, sag, mobility.diagonal() * (self.stage is Stage.ACTIVE), elapsed_s
            )
            twist += spring.twist
        if press:
            twist[:3] += direction * (press.speed - direction @ twist[:3])
        wanted = guide.pose.moved(self._yielded - guide.twist * elapsed_s)  # before this cycle
        self._yielded = self._yielded + twist * elapsed_s
        twist += guide.twist
        self._follower.advance(wanted, twist, guide.acceleration, elapsed_s)
        if self.stage is Stage.STOPPING and not press and length(METRIC * twist) < STILL_M_S:
            # It rests where the arm is: closing the last error would be a motion after the task.
            error = self._robot.limits.difference(self.setpoint.position, position)
            self._integral = self._integral + self._kp * error
            self._follower.rest(self.setpoint.position - error)
            self._enter(Stage.RESTING)

    def _choose_press(self, elapsed_s: float) -> None:
        """A force in another direction waits until the present one has been let go."""
        size, press = length(self.force), self.press
        if press is None and size:
            press = self.press = Press(self.force / size, self._settings)
            self.guide.cede(press.direction)
        if press is None:
            return
        press.target_n = size if press.direction @ self.force > 0.9999 * size else 0.0
        idle = not (press.target_n or press.demand_n or (self.reflex and not self.reflex.silent))
        self._let_go_s = self._let_go_s + elapsed_s if idle else 0.0
        if idle and (abs(press.speed) < 20 * STILL_M_S or self._let_go_s > MAX_LETTING_GO_S):
            # The tool stays where the press took it, and travel counts anew from there.
            self.guide.reclaim(self._yielded - self._spring.offset)
            self.press, self._yielded = None, self._spring.offset
