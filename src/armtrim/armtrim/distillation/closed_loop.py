"""How a change of the feedforward moves each joint, under the feedback that is in force."""

import numpy as np
from scipy import fft

from armtrim.arrays import Array
from armtrim.model.dynamics import Physics
from armtrim.model.friction import ROTOR, VISCOUS
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import LAG
from armtrim.robot.robot import Robot

# A log does not tell a servo's delay from its lag, and the fit is not sensitive to the split.
SERVO_DELAY_FRACTION = 0.4
MIN_VELOCITY_LAG_S = 0.02
TYPICAL_RAD_S = 8.0  # the frequency of most tracking errors
_SETTLING_S = 2.0  # of padding, so that the end of a signal does not wrap round to its start


class ClosedLoop:
    """Each joint's linear response from feedforward to position, over its typical gain.

    With the delay D = exp(-s delay), that response is, on an arm that takes

        torque:    D / (J s^2 + b s + D (kd s + kp + ki / s))
        velocity:  D / (s + D kp)
        position:  D / (1 + s lag / 2)^2

    Attributes:
        gain: The size of the response at `TYPICAL_RAD_S`, (n,), in radians for each unit of
            feedforward.
    """

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self._drive = robot.drive
        terms = physics.actuators.coefficients
        links = RigidBody(robot, physics.loaded(robot)).joint_inertia(robot.home)
        self._inertia = links + np.maximum(terms[:, ROTOR], 0.0)
        self._viscous = np.maximum(terms[:, VISCOUS], 0.0)
        self._delay_s = physics.actuators.delay_s + robot.drive.period_s / 2
        self._lag_s = np.full(len(links), robot.drive.period_s)
        if physics.servos is not None:
            self._lag_s = np.maximum(physics.servos.coefficients[:, LAG], self._lag_s)
        typical = np.array([1j * TYPICAL_RAD_S])
        self.gain = np.abs([self._transfer(joint, typical)[0] for joint in range(len(links))])

    def response(self, joint: int, feedforward: Array, step_s: float) -> Array:
        """Return how a joint moves under each of some signals, (..., T), divided by its `gain`."""
        count = feedforward.shape[-1]
        padded = fft.next_fast_len(count + round(_SETTLING_S / step_s), real=True)
        transfer = self._transfer(joint, 2j * np.pi * fft.rfftfreq(padded, step_s))
        spectrum = fft.rfft(feedforward, padded)
        spectrum *= (transfer / self.gain[joint]).astype(spectrum.dtype)
        return fft.irfft(spectrum, padded, overwrite_x=True)[..., :count]

    def _transfer(self, joint: int, s: np.ndarray) -> np.ndarray:
        gains = self._drive.gains
        s = s + 1e-6  # Zero frequency would divide by zero.
        if self._drive.interface == "position":
            delay = np.exp(-s * SERVO_DELAY_FRACTION * self._lag_s[joint])
            lag_s = (1 - SERVO_DELAY_FRACTION) * self._lag_s[joint]
            return delay / np.square(1 + s * lag_s / 2)
        if self._drive.interface == "velocity":
            delay = np.exp(-s * max(self._delay_s[joint], MIN_VELOCITY_LAG_S))
            return delay / (s + delay * gains.kp[joint])
        delay = np.exp(-s * self._delay_s[joint])
        feedback = gains.kd[joint] * s + gains.kp[joint] + gains.ki[joint] / s
        return delay / (self._inertia[joint] * s**2 + self._viscous[joint] * s + delay * feedback)
