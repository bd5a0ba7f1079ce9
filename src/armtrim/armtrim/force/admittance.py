"""The two ways in which the reference gives way to the wrench: as a spring, and to hold a force.

Both move the reference at `mobility` times the unbalanced wrench, through one lag. The joint
feedback follows that reference, so it goes on fighting the joints' friction, which a stiffness
rendered as torque alone would leave to the tool. Against a rigid surface the feedback's own
stiffness turns that motion into force, so a mobility of rate / stiffness makes a force loop of
that rate on any surface.
"""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.control.setpoints import Setpoint
from armtrim.force.tool import METRIC, Pose, Tool, capped, damped_inverse, length
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.friction import Presliding
from armtrim.robot.profile import Force
from armtrim.robot.robot import Robot, drive_of
from armtrim.signals import Motion

MAX_RATE_PER_S = 12.0
RATE_SHARE = 0.35  # of kd / inertia, at which an integral force loop would turn unstable
LAG_RAD_S = 12.0
RAMP_N_S = 20.0
SLOPE_RATE_PER_S = 2.0
MAX_SLOPE = 0.3
SLIDING_M_S, STANDING_SHARE = 0.005, 0.5
TOUCH_N, TOUCH_SHARE = 2.0, 0.4  # contact is the lesser of this force and this share of the target
FELT_S = 0.02
MAX_PULL_N = 15.0  # before any contact
LOST_TRAVEL_M = 0.01
MAX_BOUNCES, BOUNCE_MEMORY_S = 5.0, 2.0


def joint_mobility(robot: Robot, tool: Tool, rotors: Array, position: Array) -> Array:
    """rate / kp, (n,). The tool's mobility is J diag(this) J^T."""
    gains = drive_of(robot).gains
    damping_per_s = np.array(gains.kd) / (tool.joint_inertia(position) + rotors + 1e-9)
    return min(MAX_RATE_PER_S, RATE_SHARE * float(damping_per_s.min())) / np.array(gains.kp)


def lagged(value: Array | float, wanted: Array | float, elapsed_s: float) -> Array:
    return np.add(value, (wanted - value) * -math.expm1(-LAG_RAD_S * elapsed_s))


class Spring:
    """mass x'' + damping x' + stiffness x = wrench on each axis, where x is the `offset`."""

    def __init__(self, stiffness: Array, max_speed_m_s: float) -> None:
        self.offset: Array = np.zeros(6)
        self.twist: Array = np.zeros(6)
        self.soft = np.isfinite(stiffness)
        self._stiffness = np.where(self.soft, stiffness, 0.0)
        # A stiff spring gets more damping, for a damping ratio of 0.7 or more.
        self._most_mobility = self.soft * LAG_RAD_S / np.maximum(2 * self._stiffness, 1e-9)
        self._max_speed_m_s = max_speed_m_s

    def advance(self, wrench: Array, sag: Array, mobility: Array, elapsed_s: float) -> None:
        """`sag` is from the reference to the tool: the arm's own give is part of the spring."""
        unbalanced = wrench - self._stiffness * (self.offset + sag)
        wanted = np.minimum(mobility, self._most_mobility) * unbalanced
        wanted = capped(METRIC * wanted, self._max_speed_m_s) / METRIC
        self.twist = lagged(self.twist, wanted, elapsed_s)
        self.offset = self.offset + self.twist * elapsed_s


class Press:
    """Holds a force along one direction, and learns the surface's slope across it."""

    def __init__(self, direction: Array, settings: Force) -> None:
        self.direction = direction
        self.target_n = self.demand_n = self.force_n = self.feed_n = 0.0
        self.speed = self.correction = 0.0  # along the direction: in all, and for the force's error
        self.touching = self.touched = self._met = False
        self._settings = settings
        self._slope: Array = np.zeros(3)
        self._felt_n = self._touch_n = self._free_m = self._bounces = 0.0

    @property
    def error_n(self) -> float:
        return self.demand_n - self._felt_n

    @property
    def problem(self) -> str:
        if not self._met and self._felt_n < -MAX_PULL_N:
            return "the tool seems to be pulled along: is the wrench's sign or frame wrong?"
        if self._bounces > MAX_BOUNCES:
            return "the tool bounces on the surface"
        if self.touched and self._free_m > LOST_TRAVEL_M:
            return f"contact was lost, and not found again within {LOST_TRAVEL_M:g} m"
        return ""

    def advance(self, force: Array, mobility: float, sliding: Array, elapsed_s: float) -> None:
        """`force` is on the tool, and `sliding` is the velocity that its target asks for."""
        step, settings = RAMP_N_S * elapsed_s, self._settings
        self.demand_n += min(max(self.target_n - self.demand_n, -step), step)
        self.force_n = -float(self.direction @ force)
        self._feel(elapsed_s)
        if self.touching and not self._met:  # the ramp starts again, from the first touch
            self._met, self.demand_n = True, min(self.demand_n, self._felt_n)
        self.feed_n += min(max(self._met * self.demand_n - self.feed_n, -2 * step), 2 * step)
        across = sliding - self.direction * (self.direction @ sliding)
        # At full rate, a tool that stands would swing by 2 N as its joints stick and slip.
        share = min(STANDING_SHARE + length(across) / (4 * SLIDING_M_S), 1.0)
        wanted = share * mobility * (self.demand_n - self.force_n)
        # While it lets go it only backs off, so that it never looks for a surface.
        fastest = settings.approach_m_s if self.target_n or self.touching else 0.0
        wanted = min(max(wanted, -settings.max_speed_m_s), fastest)
        self.correction = float(lagged(self.correction, wanted, elapsed_s))
        if self.touching:
            gain = SLOPE_RATE_PER_S * elapsed_s / (length(across) ** 2 + SLIDING_M_S**2)
            self._slope = capped(self._slope + gain * self.correction * across, MAX_SLOPE)
        self.speed = self.correction + float(self._slope @ across)
        self._free_m = 0.0 if self.touching else self._free_m + self.speed * elapsed_s

    def _feel(self, elapsed_s: float) -> None:
        self._felt_n += (self.force_n - self._felt_n) * min(elapsed_s / FELT_S, 1.0)
        if self.target_n:
            self._touch_n = min(TOUCH_N, TOUCH_SHARE * self.target_n)
        touching = self._felt_n > self._touch_n * (0.5 if self.touching else 1.0)
        self._bounces *= math.exp(-elapsed_s / BOUNCE_MEMORY_S)
        self._bounces += self.touching and not touching
        self.touching = touching
        self.touched |= touching and self._felt_n >= 0.8 * self.target_n


# MERGED: Turns target poses, one or a stream of them, into a smooth motion of limited speed.

BANDWIDTH_RAD_S = 20.0  # critically damped: it trails a moving target by 0.1 s
ACCELERATION_M_S2 = 0.5


class TargetFilter:
    def __init__(self, pose: Pose, max_speed_m_s: float) -> None:
        self.pose = pose
        self.target: Pose | None = pose  # None: brake
        self.twist: Array = np.zeros(6)
        self.acceleration: Array = np.zeros(6)
        self._max_speed_m_s = max_speed_m_s
        self._fence: tuple[Array, float | None] | None = None  # a direction, and how far along it

    def cede(self, direction: Array) -> None:
        """Leave one direction to the force: whatever targets say along it is ignored."""
        self._fence = (direction, None)

    def reclaim(self, step: Array) -> None:
        """Go on from `step` further, where the force left the tool. New targets may lead it away
        from the surface, but no further in."""
        assert self._fence is not None
        direction, self.pose = self._fence[0], self.pose.moved(step)
        self._fence = (direction, float(direction @ self.pose.position))
        if self.target is not None:
            beyond = direction @ (self.target.position - self.pose.position)
            self.target = Pose(self.target.position - beyond * direction, self.target.rotation)

    def advance(self, elapsed_s: float) -> None:
        gap = np.zeros(6) if self.target is None else METRIC * self.pose.step_to(self.target)
        if self._fence is not None:
            direction, level = self._fence
            beyond = float(direction @ gap[:3])
            if level is not None:
                beyond = max(beyond + float(direction @ self.pose.position) - level, 0.0)
            gap[:3] -= beyond * direction
        # No faster than half of the acceleration can stop within the gap.
        stoppable = (ACCELERATION_M_S2 * length(gap)) ** 0.5
        wanted = capped(BANDWIDTH_RAD_S / 2 * gap, min(self._max_speed_m_s, stoppable))
        rate = 2 * BANDWIDTH_RAD_S / max(2 * BANDWIDTH_RAD_S * elapsed_s, 1.0)
        self.acceleration = (
            capped(rate * (wanted - METRIC * self.twist), ACCELERATION_M_S2) / METRIC
        )
        self.twist = self.twist + self.acceleration * elapsed_s
        self.pose = self.pose.moved(self.twist * elapsed_s)


# MERGED: The joint reference that carries the tool along a Cartesian motion, and the torque for it.

CATCH_UP_PER_S = 10.0
MAX_LAG_M = 0.005
JOINT_SPEED_SHARE = 0.3
LIMIT_MARGIN_RAD = 0.02


class Follower:
    def __init__(self, robot: Robot, physics: Physics, tool: Tool) -> None:
        self._robot, self._tool, self._actuators = robot, tool, physics.actuators
        self._model, self._presliding = TorqueModel(robot, physics.loaded(robot)), Presliding()
        self._ahead_s = physics.actuators.delay_s + drive_of(robot).period_s / 2
        self._steps = np.array([0.0, drive_of(robot).period_s])
        self._time = 0.0

    def begin(self, setpoint: Setpoint) -> None:
        """Go on from a resting setpoint, keeping whatever its torque has beyond our model."""
        self.problem, self.setpoint = "", setpoint
        self.bias = setpoint.torque - self._torque(setpoint.position, setpoint.velocity, setpoint.acceleration)
        self.pose, self.jacobian = self._tool.at(setpoint.position)

    def advance(self, wanted: Pose, twist: Array, planned: Array, elapsed_s: float) -> None:
        """Only the `planned` acceleration is fed forward. That of yielding would turn the wrench
        straight into torque, which a stiff surface and the drives' delay make unstable."""
        limits, before = self._robot.limits, self.setpoint
        metric = self._tool.metric
        gap, inverse = self.pose.step_to(wanted), damped_inverse(self.jacobian, metric)
        self.inverse = inverse
        velocity, acceleration = inverse @ (twist + CATCH_UP_PER_S * gap), inverse @ planned
        velocity /= max((np.abs(velocity) / limits.velocity).max() / JOINT_SPEED_SHARE, 1.0)
        position = before.position + velocity * elapsed_s
        self._time += elapsed_s
        torque = self._torque(position, velocity, acceleration) + self.bias
        self.setpoint = Setpoint(position, velocity, acceleration, torque)
        self.pose, self.jacobian = self._tool.at(position)
        room = np.where(velocity > 0, limits.upper - position, position - limits.lower)
        if (cornered := (room < LIMIT_MARGIN_RAD) & (np.abs(velocity) > 1e-3)).any():
            self.problem = f"{self._robot.joints[cornered.argmax()]} has reached its limit"
        elif length(metric * gap) > MAX_LAG_M:
            self.problem = "the tool cannot go that way: it is out of reach, or near a singularity"

    def rest(self, position: Array) -> None:
        still = np.zeros_like(position)
        torque = self._torque(position, still, still) + self.bias
        self.setpoint = Setpoint(position, still, still, torque)

    def _torque(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        """One delay ahead. The model wants two samples, for the rate of the load."""
        ahead = self._ahead_s + self._steps[:, None]
        rows = (position + velocity * ahead, velocity + acceleration * ahead)
        motion = Motion(self._time + self._steps, *rows, np.array([acceleration, acceleration]))
        refined = self._actuators.refinements is not None
        slip = self._presliding.along(self._actuators.motors(motion)) if refined else None
        return self._model.torque(motion, self._actuators, slip)[0]
