"""Detects collisions: external torque beyond what friction and the model's own error could be."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.estimation.blocks import Sample, Source
from armtrim.estimation.model_error import ErrorModel
from armtrim.estimation.priors import expected_error, identified, rated_payload
from armtrim.model.dynamics import EffortUnits, Physics, added_gravity, motor_torque, torque_scale
from armtrim.model.friction import (
    COULOMB,
    LOAD,
    PRESLIDING_WIDTHS_RAD,
    ROTOR,
    STRIBECK,
    presliding_step,
)
from armtrim.model.policy import Policy, observe
from armtrim.model.rigid_body import NO_PAYLOAD, RigidBody
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

BANDWIDTH_RAD_S = 30.0
STEP_S = 0.015  # Faster samples are averaged.
MAX_STEP_S = 0.2  # After a longer gap the detector starts again.

# The threshold is the sum of these parts.
MODEL_ERROR_FACTOR = 5.0  # times the model's RMS error
FRICTION_TOLERANCE = 0.25  # times a sliding joint's friction
UNKNOWN_FRICTION = 0.1  # of the torque limit, for an arm whose actuators were never fitted
LOAD_TOLERANCE = 0.03  # times the rigid-body torque
PAYLOAD_DEVIATIONS = 3.0
MIN_THRESHOLD = 0.015  # of the torque limit. No model is better than that at every moment.

BREAKAWAY = 1.15  # Only motion is fitted, and a joint at rest may hold a little more.
SLIDING_RAD_S = 0.03  # Below this speed, friction may be anything up to its breakaway.
FRICTION_MEMORY_S = 0.1
_BEYOND_BACKLASH = 1  # the presliding element that is wider than a gear's backlash

SETTLE_S = 0.2  # after a start, before anything is detected
ONSET_S = 0.04
ONSET_WITHOUT_VELOCITY_S = 0.12  # In differenced positions, one late stamp looks like a jolt.
RELEASE_S = 0.3


class MomentumObserver:
    """Estimates the external torque from the arm's momentum, without needing its acceleration.

        p = (M + rotors) v        p' = torque + C^T v - g + external
        estimate = bandwidth (p - integral(torque + C^T v - g + estimate))

    The estimate is the external torque behind a first-order lag (De Luca and Mattone, 2003). The
    observer knows the links, the payload and the rotors. Friction counts as external unless the
    caller subtracts it from the torque.
    """

    def __init__(
        self, robot: Robot, physics: Physics, bandwidth_rad_s: float = BANDWIDTH_RAD_S
    ) -> None:
        self._robot = robot
        self._bandwidth_rad_s = bandwidth_rad_s
        self.use(physics)
        self.restart()

    def use(self, physics: Physics) -> None:
        """Go on with other parameters, without a jump in the estimate."""
        self._rigid_body = RigidBody(self._robot, physics.loaded(self._robot))
        rotors = np.diag(physics.actuators.coefficients[:, ROTOR])
        gears = physics.actuators.coupling
        self._rotors = rotors if gears is None else gears.T @ rotors @ gears
        self._previous: tuple[Array, Array] | None = None

    def restart(self) -> None:
        """Forget the past, and set the estimate to zero."""
        self.external: Array = np.zeros(len(self._robot.joints))
        self._previous = None

    def update(self, position: Array, velocity: Array, torque: Array, elapsed_s: float) -> Array:
        """Return the external torque, (n,), which is positive where it helps the joint forward.

        `torque` is the mean that the motors gave over the last `elapsed_s`, including gravity.
        """
        momentum, free_rate = self._rigid_body.momentum(position, velocity)
        momentum = momentum + self._rotors @ velocity
        if self._previous is not None and elapsed_s > 0:
            momentum_before, free_rate_before = self._previous
            rate = (momentum - momentum_before) / elapsed_s
            mean_external = rate - torque - (free_rate + free_rate_before) / 2
            gain = _lag_gain(self._bandwidth_rad_s, elapsed_s)
            self.external = self.external + gain * (mean_external - self.external)
        self._previous = (momentum, free_rate)
        return self.external


class ContactDetector:
    """Compares the observer's external torque with a threshold that follows the model's accuracy.

    Attributes:
        external: (n,), the filtered external torque. It is a new array after each renewal.
        threshold: (n,), the most that the model's errors could make of it.
        touching: Whether the torque has stayed beyond the threshold on some joint.
        doubtful_load: (4,), a load that may or may not be on the arm, and so is no contact.
    """

    def __init__(self, robot: Robot, physics: Physics, policy: Policy, source: Source) -> None:
        self.doubtful_load: Array = NO_PAYLOAD
        self._robot = robot
        self._source = source
        self._model = ErrorModel(robot, source)
        self._units = EffortUnits(robot)
        self._added_gravity = added_gravity(robot)
        self._scale = torque_scale(robot)
        self._zero: Array = np.zeros(len(robot.joints))
        self._observer = MomentumObserver(robot, physics)
        self.use(physics, policy, rated_payload(robot))
        self._restart()

    def use(self, physics: Physics, policy: Policy, payload_deviation: Array) -> None:
        """Go on with another model, whose payload has the given standard deviations, (4,)."""
        self._physics = self._model.visible(physics)
        self._policy = policy
        self._rigid_body = RigidBody(self._robot, physics.loaded(self._robot))
        self._model_error = expected_error(self._robot, physics)
        self._unknown_friction = (
            self._zero if identified(physics) else UNKNOWN_FRICTION * self._scale
        )
        self._payload_deviation = payload_deviation
        self._observer.use(physics)

    def _restart(self) -> None:
        self.external = self._zero
        self.threshold = self._scale
        self.touching = False
        self._previous: Sample | None = None
        self._torques: list[Array] = []  # since the previous renewal
        self._presliding: Array = np.zeros((len(self._zero), len(PRESLIDING_WIDTHS_RAD)))
        self._smooth_velocity: Array | None = None
        self._friction_margin = self._zero
        self._margin_lagged_once = self._zero
        self._margin_lagged_twice = self._zero
        self._tare_torque = self._zero
        self._tare_jacobian = self._zero
        self._age_s = 0.0
        self._debounce_s = 0.0
        self._observer.restart()

    @property
    def summary(self) -> dict[str, float]:
        """Each joint's external torque and threshold, by name."""
        summary = {}
        for name, values in (("external_nm", self.external), ("threshold_nm", self.threshold)):
            for joint, value in zip(self._robot.joints, values, strict=True):
                summary[f"{joint}.{name}"] = float(value)
        return summary

    def observe(self, sample: Sample) -> bool:
        """Take a sample, and return whether `external`, `threshold` and `touching` were renewed."""
        torque = sample.command if self._source == "command" else sample.effort
        previous = self._previous
        elapsed_s = 0.0 if previous is None else sample.time - previous.time
        if torque is None or not math.isfinite(torque.sum()) or not 0 <= elapsed_s <= MAX_STEP_S:
            if previous is not None:
                self._restart()
            return False
        self._torques.append(torque)
        if previous is not None and elapsed_s < STEP_S:
            return False
        torques = self._torques
        self._previous = sample
        self._torques = [torque]
        if previous is None:
            return False

        travel = self._robot.limits.difference(sample.position, previous.position)
        velocity = _measured_velocity(sample, travel)
        onset_s = ONSET_S
        if velocity is None:
            velocity = travel / elapsed_s
            onset_s = ONSET_WITHOUT_VELOCITY_S
        # This is the trapezoidal rule.
        mean_torque = (np.sum(torques, axis=0) - (torques[0] + torque) / 2) / (len(torques) - 1)
        self._renew(sample.position, travel, velocity, mean_torque, elapsed_s)
        self._debounce(elapsed_s, onset_s)
        return True

    def _renew(
        self, position: Array, travel: Array, velocity: Array, torque: Array, elapsed_s: float
    ) -> None:
        """Renew `external` and `threshold`."""
        gain = _lag_gain(BANDWIDTH_RAD_S, elapsed_s)
        acceleration = self._acceleration(velocity, gain, elapsed_s)
        state = Motion(np.zeros(1), position[None], velocity[None], acceleration[None])
        if self._source == "effort":
            torque = self._units.to_command(torque[None], state.position)[0]
        load = self._rigid_body.torque(state.position, state.velocity, state.acceleration)[0]
        friction, friction_error = self._friction(position, travel, elapsed_s, load)
        added = self._added_gravity.at(state.position)[0]
        observation = observe(state, (load + friction - added)[None], self._physics.payload[0])
        link_torque = torque + added - friction - self._policy.torque(observation)[0]
        external = self._observer.update(position, velocity, link_torque, elapsed_s)
        self.external = self.external + gain * (external - self.external)

        threshold = (
            self._friction_allowance(friction_error, gain, elapsed_s)
            + self._unknown_friction
            + MODEL_ERROR_FACTOR * self._model_error
            + LOAD_TOLERANCE * np.abs(load)
            + self._payload_allowance(state, external)
        )
        self.threshold = np.maximum(threshold, MIN_THRESHOLD * self._scale)

    def _acceleration(self, velocity: Array, gain: float, elapsed_s: float) -> Array:
        """Return the rate of the low-passed velocity."""
        before = velocity if self._smooth_velocity is None else self._smooth_velocity
        self._smooth_velocity = before + gain * (velocity - before)
        return (self._smooth_velocity - before) / elapsed_s

    def _friction(
        self, position: Array, travel: Array, elapsed_s: float, load: Array
    ) -> tuple[Array, Array]:
        """Return the joint torque that the motors need beyond `load`, and how wrong it may be."""
        actuators = self._physics.actuators
        gears = np.eye(len(position)) if actuators.coupling is None else actuators.coupling
        angle, speed, motor_travel = np.array([position, travel / elapsed_s, travel]) @ gears.T
        motor_load = actuators.to_motors(load)
        self._presliding = presliding_step(self._presliding, motor_travel)

        # One call evaluates two cases, as two rows: the motors as they move, and at rest.
        cases = Motion(
            np.array([0.0, 1.0]),
            np.array([angle, angle]),
            np.array([speed, self._zero]),
            np.array([self._zero, self._zero]),
        )
        loads = np.array([motor_load, motor_load])
        presliding = np.array([self._presliding, np.zeros_like(self._presliding)])
        (moving, at_rest), _ = motor_torque(actuators, cases, loads, self._scale, presliding)

        # A link may rattle in its backlash while the motor is stuck, so it must also travel.
        travelled = np.tanh(speed / SLIDING_RAD_S) * self._presliding[:, _BEYOND_BACKLASH]
        sliding = np.square(np.maximum(travelled, 0.0))  # from 0 for stuck to 1 for sliding
        terms = actuators.coefficients
        static = terms[:, COULOMB] + terms[:, STRIBECK] + terms[:, LOAD] * np.abs(motor_load)
        stuck_error = (1 - sliding) * BREAKAWAY * static
        sliding_error = sliding * FRICTION_TOLERANCE * np.abs(moving - at_rest)
        friction = at_rest + sliding * (moving - at_rest)
        return friction @ gears, (stuck_error + sliding_error) @ np.abs(gears)

    def _friction_allowance(self, friction_error: Array, gain: float, elapsed_s: float) -> Array:
        """Return how much of `external` an error in the friction could be."""
        decayed = self._friction_margin * math.exp(-elapsed_s / FRICTION_MEMORY_S)
        self._friction_margin = np.maximum(friction_error, decayed)
        # That error reaches `external` through two lags, as any other torque does.
        once = self._margin_lagged_once + gain * (self._friction_margin - self._margin_lagged_once)
        twice = self._margin_lagged_twice + gain * (once - self._margin_lagged_twice)
        self._margin_lagged_once = once
        self._margin_lagged_twice = twice
        return np.maximum(self._friction_margin, twice)

    def _payload_allowance(self, state: Motion, external: Array) -> Array:
        """Return how much of `external` a payload that has not been weighed could be.

        The load that the arm starts with is no contact, so it is tared. After that, only a change
        of pose can change what the payload adds.
        """
        deviation = self._payload_deviation
        jacobian = self._model.payload_jacobian(state)[0]
        torques = PAYLOAD_DEVIATIONS * jacobian * deviation
        if self._age_s < SETTLE_S:
            self._tare_torque = np.maximum(np.abs(external) - self._friction_margin, 0.0)
            self._tare_jacobian = torques / deviation
        since_tare = np.linalg.norm(torques - self._tare_jacobian * deviation, axis=1)
        unweighed = np.minimum(np.linalg.norm(torques, axis=1), self._tare_torque + since_tare)
        return unweighed + np.abs(jacobian @ self.doubtful_load)

    def _debounce(self, elapsed_s: float, onset_s: float) -> None:
        """Change `touching` once the threshold has said otherwise for long enough."""
        self._age_s += elapsed_s
        beyond = self._age_s > SETTLE_S and bool((np.abs(self.external) > self.threshold).any())
        if beyond == self.touching:
            self._debounce_s = 0.0
            return
        self._debounce_s += elapsed_s
        if self._debounce_s >= (RELEASE_S if self.touching else onset_s):
            self.touching = beyond
            self._debounce_s = 0.0


def _lag_gain(bandwidth_rad_s: float, elapsed_s: float) -> float:
    """Return the gain of a first-order lag's exact step, which is stable at any rate."""
    return -math.expm1(-bandwidth_rad_s * elapsed_s)


def _measured_velocity(sample: Sample, travel: Array) -> Array | None:
    """Return the driver's velocity, unless it is missing, or is all zeros on an arm that moves."""
    velocity = sample.velocity
    if velocity is None or not math.isfinite(velocity.sum()):
        return None
    if travel.any() and not velocity.any():
        return None
    return velocity
