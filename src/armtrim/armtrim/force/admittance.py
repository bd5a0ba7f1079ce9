"""The Cartesian motion of the tool: toward its target pose, and yielding to the wrench.

`TargetFilter` makes the motion toward the target. To that are added the two kinds of admittance:
`Spring` for compliance, and `Press` to hold a force.

Both move the reference at a mobility times the unbalanced wrench, through one first-order lag. The
joint feedback follows that reference, so it goes on fighting the joints' friction, which a
stiffness rendered as torque alone would leave to the tool. Against a rigid surface the feedback's
own stiffness turns that motion into force. So a mobility of rate / stiffness makes a force loop of
that rate on any surface.
"""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.force.tool import METRIC, Pose, Tool, capped, length
from armtrim.robot.profile import Force
from armtrim.robot.robot import Robot

# The force loop.
MAX_RATE_PER_S = 12.0
RATE_FRACTION = 0.35  # of kd / inertia, the rate at which an integral force loop turns unstable
LAG_RAD_S = 12.0

# Pressing.
RAMP_N_S = 20.0
SLOPE_RATE_PER_S = 2.0
MAX_SLOPE = 0.3
SLIDING_M_S = 0.005
STANDING_GAIN = 0.5  # the fraction of the loop's rate that is used while the tool does not slide
TOUCH_N = 2.0  # contact begins at this force,
TOUCH_FRACTION = 0.4  # or at this fraction of the target if that is less
FORCE_FILTER_S = 0.02
MAX_PULL_N = 15.0  # before any contact
LOST_TRAVEL_M = 0.01
MAX_BOUNCES = 5.0
BOUNCE_MEMORY_S = 2.0

# The target filter.
BANDWIDTH_RAD_S = 20.0  # it is critically damped, and trails a moving target by 0.1 s
ACCELERATION_M_S2 = 0.5


def joint_mobility(robot: Robot, tool: Tool, rotor_inertia: Array, position: Array) -> Array:
    """Return the force loop's rate over each joint's kp, (n,).

    With these on the diagonal of a matrix D, the tool's mobility is J D J^T.
    """
    gains = robot.drive.gains
    damping_per_s = np.array(gains.kd) / (tool.joint_inertia(position) + rotor_inertia + 1e-9)
    rate_per_s = min(MAX_RATE_PER_S, RATE_FRACTION * float(damping_per_s.min()))
    return rate_per_s / np.array(gains.kp)


class Spring:
    """Makes the tool obey mass x'' + damping x' + stiffness x = wrench on each axis.

    The damping is one over the mobility, and the mass comes from the lag.

    Args:
        stiffness: In N/m and N m/rad, (6,). An axis with infinite stiffness does not yield.
        max_speed_m_s: The highest speed at which it yields.

    Attributes:
        offset: x, (6,).
        twist: x', (6,).
        compliant: Whether each axis yields, (6,).
    """

    def __init__(self, stiffness: Array, max_speed_m_s: float) -> None:
        self.offset: Array = np.zeros(6)
        self.twist: Array = np.zeros(6)
        self.compliant = np.isfinite(stiffness)
        self._stiffness = np.where(self.compliant, stiffness, 0.0)
        # A stiff spring gets more damping, for a damping ratio of 0.7 or more.
        max_mobility = LAG_RAD_S / np.maximum(2 * self._stiffness, 1e-9)
        self._max_mobility = np.where(self.compliant, max_mobility, 0.0)
        self._max_speed_m_s = max_speed_m_s

    def advance(self, wrench: Array, deflection: Array, mobility: Array, elapsed_s: float) -> None:
        """Yield to the wrench on the tool for one cycle. Each array is (6,).

        `deflection` is the step from the reference to the measured pose. It counts as part of the
        spring's travel, so that the arm's own compliance does not soften the spring.
        """
        unbalanced = wrench - self._stiffness * (self.offset + deflection)
        wanted = np.minimum(mobility, self._max_mobility) * unbalanced
        wanted = capped(METRIC * wanted, self._max_speed_m_s) / METRIC
        self.twist = self.twist + (wanted - self.twist) * _lag_gain(elapsed_s)
        self.offset = self.offset + self.twist * elapsed_s


class Press:
    """Holds a force along one direction, and learns the surface's slope across it.

    Every force and speed here is a component along that direction.

    Attributes:
        direction: A unit vector, (3,).
        target_n: The force that is asked for. Zero lets go.
        demand_n: The force loop's setpoint, which ramps toward the target.
        force_n: The measured force.
        feedforward_n: The force to add as torque. It is zero until the first contact.
        correction_m_s: The speed with which the force loop answers its error.
        speed_m_s: That correction, plus the speed that follows the surface's slope.
        touching: Whether the tool is in contact now.
        touched: Whether it has yet been in contact with nearly the target force.
    """

    def __init__(self, direction: Array, settings: Force) -> None:
        self.direction = direction
        self.target_n = 0.0
        self.demand_n = 0.0
        self.force_n = 0.0
        self.feedforward_n = 0.0
        self.correction_m_s = 0.0
        self.speed_m_s = 0.0
        self.touching = False
        self.touched = False
        self._settings = settings
        self._made_contact = False  # however lightly
        self._slope: Array = np.zeros(3)
        self._filtered_n = 0.0
        self._contact_threshold_n = 0.0
        self._travel_since_contact_m = 0.0
        self._recent_bounces = 0.0

    @property
    def error_n(self) -> float:
        """The demand less the filtered force."""
        return self.demand_n - self._filtered_n

    @property
    def problem(self) -> str:
        """Why pressing must end in a fault, or an empty string."""
        if not self._made_contact and self._filtered_n < -MAX_PULL_N:
            return "the tool seems to be pulled along: is the wrench's sign or frame wrong?"
        if self._recent_bounces > MAX_BOUNCES:
            return "the tool bounces on the surface"
        if self.touched and self._travel_since_contact_m > LOST_TRAVEL_M:
            return f"contact was lost, and not found again within {LOST_TRAVEL_M:g} m"
        return ""

    def advance(self, force: Array, mobility: float, velocity: Array, elapsed_s: float) -> None:
        """Run one cycle of the force loop.

        Args:
            force: The force on the tool, (3,).
            mobility: The tool's mobility along the direction, in m/s per N.
            velocity: The velocity with which the tool moves toward its target pose, (3,).
            elapsed_s: The time since the last cycle.
        """
        self.force_n = -float(self.direction @ force)
        self._detect_contact(elapsed_s)
        self._ramp(elapsed_s)
        sliding = velocity - self.direction * (self.direction @ velocity)
        self._correct(mobility, length(sliding), elapsed_s)
        if self.touching:
            # A correction that persists while the tool slides is the slope of the surface.
            gain = SLOPE_RATE_PER_S * elapsed_s / (length(sliding) ** 2 + SLIDING_M_S**2)
            self._slope = capped(self._slope + gain * self.correction_m_s * sliding, MAX_SLOPE)
        self.speed_m_s = self.correction_m_s + float(self._slope @ sliding)
        if self.touching:
            self._travel_since_contact_m = 0.0
        else:
            self._travel_since_contact_m += self.speed_m_s * elapsed_s

    def _detect_contact(self, elapsed_s: float) -> None:
        """Decide from the filtered force whether the tool touches, with hysteresis."""
        self._filtered_n += (self.force_n - self._filtered_n) * min(elapsed_s / FORCE_FILTER_S, 1.0)
        if self.target_n > 0:
            self._contact_threshold_n = min(TOUCH_N, TOUCH_FRACTION * self.target_n)
        was_touching = self.touching
        threshold_n = 0.5 * self._contact_threshold_n if was_touching else self._contact_threshold_n
        self.touching = self._filtered_n > threshold_n
        self._recent_bounces *= math.exp(-elapsed_s / BOUNCE_MEMORY_S)
        if was_touching and not self.touching:
            self._recent_bounces += 1
        if self.touching and self._filtered_n >= 0.8 * self.target_n:
            self.touched = True

    def _ramp(self, elapsed_s: float) -> None:
        """Move the demand toward the target, and the feedforward toward the demand."""
        step_n = RAMP_N_S * elapsed_s
        self.demand_n = _moved_toward(self.demand_n, self.target_n, step_n)
        if self.touching and not self._made_contact:
            # The ramp starts again from the force of the first contact.
            self._made_contact = True
            self.demand_n = min(self.demand_n, self._filtered_n)
        if self._made_contact:
            self.feedforward_n = _moved_toward(self.feedforward_n, self.demand_n, 2 * step_n)

    def _correct(self, mobility: float, sliding_m_s: float, elapsed_s: float) -> None:
        """Update the speed that answers the force error."""
        # At the full rate, a tool that stands would swing by 2 N as its joints stick and slip.
        gain = min(STANDING_GAIN + sliding_m_s / (4 * SLIDING_M_S), 1.0)
        wanted = gain * mobility * (self.demand_n - self.force_n)
        # While it lets go it only backs off, so that it never looks for a surface.
        may_approach = self.target_n > 0 or self.touching
        max_approach = self._settings.approach_m_s if may_approach else 0.0
        wanted = min(max(wanted, -self._settings.max_speed_m_s), max_approach)
        self.correction_m_s += (wanted - self.correction_m_s) * _lag_gain(elapsed_s)


class TargetFilter:
    """Turns target poses, one or a stream of them, into a smooth motion of limited speed.

    Attributes:
        target: The pose to move toward, or None to brake.
        pose: The filtered pose.
        twist: Its velocity, (6,).
        acceleration: Its acceleration, (6,).
    """

    def __init__(self, pose: Pose, max_speed_m_s: float) -> None:
        self.target: Pose | None = pose
        self.pose = pose
        self.twist: Array = np.zeros(6)
        self.acceleration: Array = np.zeros(6)
        self._max_speed_m_s = max_speed_m_s
        self._press_direction: Array | None = None  # of the present press, or of the last one
        self._surface_m: float | None = None  # how far along it that press ended, once it has

    @property
    def distance_m(self) -> float:
        """How far it still has to go."""
        return length(self._gap())

    def begin_press(self, direction: Array) -> None:
        """Leave one direction to the force: whatever targets say along it is ignored."""
        self._press_direction = direction
        self._surface_m = None

    def end_press(self, step: Array) -> None:
        """Go on from where the force left the tool, which is `step` from the filtered pose.

        New targets may lead the tool away from the surface, but no further in.
        """
        direction = self._press_direction
        assert direction is not None
        self.pose = self.pose.moved(step)
        self._surface_m = float(direction @ self.pose.position)
        if self.target is not None:
            beyond = direction @ (self.target.position - self.pose.position)
            self.target = Pose(self.target.position - beyond * direction, self.target.rotation)

    def advance(self, elapsed_s: float) -> None:
        """Move toward the target for one cycle."""
        gap = self._gap()
        # From this speed, half of the acceleration limit can stop the tool within the gap.
        stoppable_m_s = (ACCELERATION_M_S2 * length(gap)) ** 0.5
        wanted = capped(BANDWIDTH_RAD_S / 2 * gap, min(self._max_speed_m_s, stoppable_m_s))
        rate_per_s = 2 * BANDWIDTH_RAD_S / max(2 * BANDWIDTH_RAD_S * elapsed_s, 1.0)
        acceleration = capped(rate_per_s * (wanted - METRIC * self.twist), ACCELERATION_M_S2)
        self.acceleration = acceleration / METRIC
        self.twist = self.twist + self.acceleration * elapsed_s
        self.pose = self.pose.moved(self.twist * elapsed_s)

    def _gap(self) -> Array:
        """Return the step to the target in metres, (6,), less any part that a press rules out."""
        gap = np.zeros(6) if self.target is None else METRIC * self.pose.step_to(self.target)
        direction = self._press_direction
        if direction is not None:
            excess = float(direction @ gap[:3])
            if self._surface_m is not None:
                excess = max(excess + float(direction @ self.pose.position) - self._surface_m, 0.0)
            gap[:3] -= excess * direction
        return gap


def _lag_gain(elapsed_s: float) -> float:
    """Return the fraction of its error that the first-order lag closes in `elapsed_s`."""
    return -math.expm1(-LAG_RAD_S * elapsed_s)


def _moved_toward(value: float, target: float, max_step: float) -> float:
    return value + min(max(target - value, -max_step), max_step)
