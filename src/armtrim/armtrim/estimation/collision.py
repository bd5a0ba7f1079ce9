"""Detects collisions: external torque beyond what friction and the model's own error could be."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.estimation.blocks import ResidualModel, Sample, Source
from armtrim.estimation.priors import expected_residual, rated_payload
from armtrim.model.dynamics import EffortUnits, Physics, added_gravity, motor_torque, torque_scale
from armtrim.model.friction import COULOMB, LOAD, ROTOR, STRIBECK, WIDTHS_RAD
from armtrim.model.policy import Policy, observe
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

# MERGED: The torque that the world puts on the joints, from the arm's momentum. No acceleration is needed.
#
#     p = (M + rotors) v        p' = torque + C^T v - g + external
#     estimate = bandwidth (p - integral(torque + C^T v - g + estimate))
#
# so that the estimate is the external torque behind a first-order lag (De Luca and Mattone, 2003).

BANDWIDTH_RAD_S = 30.0


class MomentumObserver:
    """Knows links, payload and rotors. Friction counts as external unless the caller takes it off
    the torque."""

    def __init__(
        self, robot: Robot, physics: Physics, bandwidth_rad_s: float = BANDWIDTH_RAD_S
    ) -> None:
        self._robot, self._bandwidth = robot, bandwidth_rad_s
        self.use(physics)
        self.restart()

    def use(self, physics: Physics) -> None:
        """Go on with other parameters, without a jump in the estimate."""
        actuators = physics.actuators
        self._rigid = RigidBody(self._robot, physics.loaded(self._robot))
        rotors = np.diag(actuators.coefficients[:, ROTOR])
        gears = actuators.coupling
        self._rotors = rotors if gears is None else gears.T @ rotors @ gears
        self._before: tuple[Array, Array] | None = None

    def restart(self) -> None:
        self.external: Array = np.zeros(len(self._robot.joints))
        self._before = None

    def update(self, position: Array, velocity: Array, torque: Array, elapsed_s: float) -> Array:
        """The external torque, (n,): positive where it helps the joint forward.

        `torque` is the mean that the motors gave over the last `elapsed_s`, gravity included.
        """
        momentum, own_rate = self._rigid.momentum(position, velocity)
        momentum = momentum + self._rotors @ velocity
        if self._before is not None and elapsed_s > 0:
            before, rate_before = self._before
            mean = (momentum - before) / elapsed_s - torque - (own_rate + rate_before) / 2
            # The lag's exact step, which stays stable at any rate.
            share = -math.expm1(-self._bandwidth * elapsed_s)
            self.external = self.external + share * (mean - self.external)
        self._before = (momentum, own_rate)
        return self.external


COLLISION = "the arm collided with something"
STEP_S = 0.015  # faster samples are averaged
MAX_STEP_S = 0.2
RESIDUALS = 5.0
FRICTION_SHARE, LOAD_SHARE = 0.25, 0.03  # of each, how much may be wrong
LIGHTEST = 0.015  # of the torque limit: no model is that good at every moment
BREAKAWAY = 1.15  # only motion is fitted, and a joint at rest may hold a little more
SLIDING_RAD_S = 0.03  # slower than this, friction may be anything up to its breakaway
SLACK_MEMORY_S = 0.1
ONSET_S, RELEASE_S, SETTLE_S = 0.04, 0.3, 0.2
JOLT_S = 0.12  # the onset without a measured velocity, where one late stamp looks like a jolt
_DEVIATIONS = 3.0
_BEYOND_PLAY = 1  # of WIDTHS_RAD
_PAIR = np.array([0.0, 1.0])


class ContactDetector:
    _before: tuple[float, Array] | None
    _torques: list[Array]

    def __init__(self, robot: Robot, physics: Physics, policy: Policy, source: Source) -> None:
        self._robot, self._source, self._explainer = robot, source, ResidualModel(robot, source)
        self._units, self._added = EffortUnits(robot), added_gravity(robot)
        self._scale, self._zero = torque_scale(robot), np.zeros(len(robot.joints))
        self._observer = MomentumObserver(robot, physics)
        self.use(physics, policy, rated_payload(robot))
        self._restart()

    def use(self, physics: Physics, policy: Policy, payload_deviation: Array) -> None:
        self._physics, self._policy = self._explainer.seen(physics), policy
        self._rigid = RigidBody(self._robot, physics.loaded(self._robot))
        self._residual, self._doubt = expected_residual(self._robot, physics), payload_deviation
        self._observer.use(physics)

    @property
    def summary(self) -> dict[str, float]:
        columns = {"external_nm": self.external, "threshold_nm": self.threshold}
        return {
            f"{joint}.{name}": float(value)
            for name, values in columns.items()
            for joint, value in zip(self._robot.joints, values, strict=True)
        }

    def observe(self, sample: Sample) -> bool:
        """Returns whether `external`, `threshold` and `touching` were renewed."""
        torque = sample.command if self._source == "command" else sample.effort
        elapsed_s = sample.time - self._before[0] if self._before else 0.0
        if torque is None or not (math.isfinite(torque.sum()) and 0 <= elapsed_s <= MAX_STEP_S):
            if self._before:
                self._restart()
            return False
        self._torques.append(torque)
        if self._before and elapsed_s < STEP_S:
            return False
        before, self._before = self._before, (sample.time, sample.position)
        torques, self._torques = self._torques, [torque]
        if before is None:
            return False
        travel = self._robot.limits.difference(sample.position, before[1])
        velocity, onset_s = sample.velocity, ONSET_S
        if velocity is None or not math.isfinite(velocity.sum()) or travel.any() > velocity.any():
            velocity, onset_s = travel / elapsed_s, JOLT_S
        mean = (np.sum(torques, axis=0) - (torques[0] + torque) / 2) / (len(torques) - 1)
        self._advance(sample.position, travel, velocity, mean, elapsed_s)
        self._judge(elapsed_s, onset_s)
        return True

    def _restart(self) -> None:
        self.external, self.threshold, self.touching = self._zero, self._scale, False
        self._before, self._torques = None, []
        self._slip: Array = np.zeros((len(self._zero), len(WIDTHS_RAD)))
        self._velocity: Array | None = None
        self._slack, self._tare = self._zero, (self._zero, self._zero)
        self._lagging = (self._zero, self._zero)
        self._age_s = self._contrary_s = 0.0
        self._observer.restart()

    def _advance(
        self, position: Array, travel: Array, velocity: Array, torque: Array, elapsed_s: float
    ) -> None:
        pose, share = position[None], -math.expm1(-BANDWIDTH_RAD_S * elapsed_s)
        if self._source == "effort":
            torque = self._units.to_command(torque[None], pose)[0]
        smooth = velocity if self._velocity is None else self._velocity
        self._velocity = smooth + share * (velocity - smooth)
        state = Motion(_PAIR[:1], pose, velocity[None], (self._velocity - smooth)[None] / elapsed_s)
        load = self._rigid.torque(state.position, state.velocity, state.acceleration)[0]
        friction, slack = self._friction(position, travel, travel / elapsed_s, load)
        added = self._added.at(pose)[0]
        observation = observe(state, (load + friction - added)[None], self._physics.payload[0])
        torque = torque + added - friction - self._policy.torque(observation)[0]
        external = self._observer.update(position, velocity, torque, elapsed_s)
        self.external = self.external + share * (external - self.external)
        self._slack = np.maximum(slack, self._slack * math.exp(-elapsed_s / SLACK_MEMORY_S))
        # Friction's error shows in the estimate as late as any other torque.
        first, second = self._lagging
        first = first + share * (self._slack - first)
        self._lagging = (first, second + share * (first - second))
        self.threshold = (
            np.maximum(self._slack, self._lagging[1])
            + RESIDUALS * self._residual
            + LOAD_SHARE * np.abs(load)
        )
        self.threshold = np.maximum(
            self.threshold + self._payload_allowance(state, external), LIGHTEST * self._scale
        )

    def _payload_allowance(self, state: Motion, external: Array) -> Array:
        """What an unknown payload could add. The load that the arm starts with is no contact, so
        until it is weighed only a change of pose leaves room for doubt."""
        slopes = _DEVIATIONS * self._explainer.payload_slopes(state)[0] * self._doubt
        if self._age_s < SETTLE_S:
            self._tare = (np.maximum(np.abs(external) - self._slack, 0.0), slopes / self._doubt)
        since = np.linalg.norm(slopes - self._tare[1] * self._doubt, axis=1)
        return np.minimum(np.linalg.norm(slopes, axis=1), self._tare[0] + since)

    def _friction(
        self, position: Array, travel: Array, velocity: Array, load: Array
    ) -> tuple[Array, Array]:
        """At the joints: what the motors need beyond `load`, and by how much that may be wrong."""
        actuators, rest = self._physics.actuators, self._zero
        rows = ((position, position), (velocity, rest), (travel, rest))
        turned = actuators.motors(Motion(_PAIR, *map(np.array, rows)))
        self._slip = np.clip(self._slip + turned.acceleration[0, :, None] / WIDTHS_RAD, -1.0, 1.0)
        motors = Motion(_PAIR, turned.position, turned.velocity, 0 * turned.velocity)
        loads, slips = (
            np.array([actuators.to_motors(load)] * 2),
            np.array([self._slip, 0 * self._slip]),
        )
        moving, still = motor_torque(actuators, motors, loads, self._scale, slips)[0]
        # A link may rattle in its gears' play while the motor is stuck, so it must also travel.
        speed = np.tanh(motors.velocity[0] / SLIDING_RAD_S)
        sliding = np.square(np.maximum(speed * self._slip[:, _BEYOND_PLAY], 0.0))
        terms = actuators.coefficients
        dry = terms[:, COULOMB] + terms[:, STRIBECK] + terms[:, LOAD] * np.abs(loads[0])
        slack = (1 - sliding) * BREAKAWAY * dry + sliding * FRICTION_SHARE * np.abs(moving - still)
        gears = np.eye(len(rest)) if actuators.coupling is None else actuators.coupling
        return (still + sliding * (moving - still)) @ gears, slack @ np.abs(gears)

    def _judge(self, elapsed_s: float, onset_s: float) -> None:
        self._age_s += elapsed_s
        beyond = self._age_s > SETTLE_S and bool((np.abs(self.external) > self.threshold).any())
        self._contrary_s = self._contrary_s + elapsed_s if beyond != self.touching else 0.0
        if self._contrary_s >= (RELEASE_S if self.touching else onset_s):
            self.touching, self._contrary_s = beyond, 0.0
