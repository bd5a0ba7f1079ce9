"""What ends a force task in a fault, apart from a bad sensor and a pose out of reach."""

import numpy as np

from armtrim._arrays import Array
from armtrim._control.oscillation import SWING_RAD, OscillationWatch
from armtrim._force.tool import METRIC, length
from armtrim._force.yielding import Press
from armtrim._robot.robot import Robot

FRICTION_SHARE = 0.15  # of the torque limit: what feedback may spend on unmodelled friction
SWING_M, LEAST_SWING_N = 0.004, 6.0  # from peak to peak; a force may swing by its own size


class TaskLimits:
    """Each check gives the cause, or an empty string."""

    def __init__(self, robot: Robot) -> None:
        assert robot._profile.force is not None
        self._robot, self._settings = robot, robot._profile.force
        self._swings, self._still = OscillationWatch(7), np.zeros(7)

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
        over = np.abs(effort) > allowed + FRICTION_SHARE * self._robot._limits.torque
        if not over.any():
            return ""
        joint, size = self._robot.joints[over.argmax()], abs(effort[over.argmax()])
        return f"{joint} pushes with {size:.0f} N m more than it should need"

    def of_swings(self, offset: Array, press: Press | None, elapsed_s: float) -> str:
        error = press.error_n / max(press.demand_n, LEAST_SWING_N) if press else 0.0
        swings = SWING_RAD * np.append(METRIC * offset / SWING_M, error)
        self._swings.observe(swings, self._still, elapsed_s)
        return "" if self._swings.joint is None else "the tool oscillates"
