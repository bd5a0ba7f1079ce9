"""The limits on a force task's wrench, travel, effort and oscillation."""

import numpy as np

from armtrim.arrays import Array
from armtrim.control.monitors import SWING_RAD, OscillationMonitor
from armtrim.force.admittance import Press
from armtrim.force.tool import METRIC, length
from armtrim.robot.robot import Robot

FRICTION_FRACTION = 0.15  # of the torque limit: what feedback may spend on unmodelled friction
SWING_M = 0.004  # how far a spring may swing, from peak to peak
MIN_SWING_N = 6.0  # a force may swing by its own size, or by this much if that is more
_SIGNALS = 7  # the spring's six axes, and the force error


class TaskMonitor:
    """Checks a force task in each cycle. Each check returns a fault's cause, or an empty string."""

    def __init__(self, robot: Robot) -> None:
        assert robot.profile.force is not None
        self._robot = robot
        self._settings = robot.profile.force
        self._oscillation = OscillationMonitor(_SIGNALS)
        self._no_velocity = np.zeros(_SIGNALS)

    def check_wrench(self, wrench: Array) -> str:
        """Check the force and the moment on the tool."""
        force_n = length(wrench[:3])
        if force_n > self._settings.max_force_n:
            return f"the force on the tool is {force_n:.0f} N, above 'force.max_force_n'"
        moment_nm = length(wrench[3:])
        if moment_nm > self._settings.max_moment_nm:
            return f"the moment on the tool is {moment_nm:.1f} N m, above 'force.max_moment_nm'"
        return ""

    def check_travel(self, yielded: Array, press: Press | None) -> str:
        """Check the step by which the tool has yielded, (6,), and the contact of any press."""
        settings = self._settings
        if length(yielded[:3]) > settings.max_travel_m:
            searching = press is not None and not press.touched
            event = "no surface was found" if searching else "the tool gave way"
            return f"{event} over all of 'force.max_travel_m', {settings.max_travel_m:g} m"
        if length(yielded[3:]) > settings.max_turn_rad:
            return f"the tool gave way over all of 'force.max_turn_rad', {settings.max_turn_rad:g}"
        return "" if press is None else press.problem

    def check_effort(self, effort: Array, jacobian: Array) -> str:
        """Check the torque that the joints spend beyond the model's, (n,).

        This finds what the sensor cannot see: a link that hits something, or its own failure.
        """
        for_contact = self._settings.max_force_n * np.linalg.norm(jacobian[:3], axis=0)
        too_high = np.abs(effort) > for_contact + FRICTION_FRACTION * self._robot.limits.torque
        if not too_high.any():
            return ""
        index = too_high.argmax()
        joint = self._robot.joints[index]
        return f"{joint} pushes with {abs(effort[index]):.0f} N m more than it should need"

    def check_oscillation(self, spring_offset: Array, press: Press | None, elapsed_s: float) -> str:
        """Check whether the spring or the pressing force swings."""
        force_error = 0.0
        if press is not None:
            force_error = press.error_n / max(press.demand_n, MIN_SWING_N)
        # The monitor is made for joints, so each allowed swing is scaled to that of a joint.
        signals = SWING_RAD * np.append(METRIC * spring_offset / SWING_M, force_error)
        self._oscillation.observe(signals, self._no_velocity, elapsed_s)
        return "" if self._oscillation.joint is None else "the tool oscillates"
