"""How the twins differ from the model, and how much of that the estimator is taken to know."""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array
from armtrim.model.dynamics import Physics
from armtrim.model.friction import BACKLASH, COULOMB, STRIBECK, VISCOUS
from armtrim.model.rigid_body import payload_body, with_payload
from armtrim.robot.robot import Robot
from armtrim_learn.twin.plant import Plant

# The changes that an estimator would report.
CHANGED_FRACTION = 0.5  # of the motions, on an arm that has an estimator
PAYLOAD_KG_PER_NM = 0.01  # of the strongest joint. It is the most that is added: 1.5 kg on a UR5e.
MAX_REMOVED_FRACTION = 0.6  # of the mass of the body that carries the tool
MIN_WEAR = -0.15  # as a relative change in friction
MAX_WEAR = 0.6
BACKLASH_GROWTH = 2.0  # the relative increase at the most wear
# What stays unknown. Each is uniform within plus or minus this, and is relative except the delay.
FRICTION_ERROR = 0.08
PAYLOAD_ERROR = 0.05
BACKLASH_ERROR = 0.5
LAG_ERROR = 0.3
DELAY_ERROR_S = 0.001
# A fit leaves out stuck joints and smooths the rest, so it reads the breakaway peak low.
IDENTIFIED_BREAKAWAY_FACTORS = (0.9, 1.6)
FITTED_ERROR_FRACTION = 0.3  # of those errors, for a twin that was fitted by simulation error


def full_payload(robot: Robot, plant: Plant) -> Array:
    """Return the mass and the first moment, (4,), of the heaviest payload that is added.

    It is at the centre of the body that carries it, where taking mass away leaves that physical.
    """
    body = plant.inertias[payload_body(robot)]
    centre = body[1:4] / max(body[0], 1e-9)
    mass_kg = PAYLOAD_KG_PER_NM * float(robot.limits.torque.max())
    return mass_kg * np.append(1.0, centre)


class DomainRandomization:
    """Draws variations of a plant.

    A change is a payload, in units of `full_payload`, and an amount of wear. The feedforward knows
    of it, as it would from the estimator. Each twin also has smaller errors that nothing knows of.
    """

    def __init__(
        self, robot: Robot, plant: Plant, identified: bool = False, fitted: bool = False
    ) -> None:
        self._plant = plant
        self._joint_count = len(robot.joints)
        self._breakaway_factors = (
            IDENTIFIED_BREAKAWAY_FACTORS if identified and not fitted else (1.0, 1.0)
        )
        self._error_fraction = FITTED_ERROR_FRACTION if fitted else 1.0
        self._has_estimator = robot.drive.interface == "effort"
        self._payload = full_payload(robot, plant)
        self._payload_inertias = with_payload(robot, np.zeros_like(plant.inertias), self._payload)
        body_kg = plant.inertias[payload_body(robot), 0]
        self._min_payload = -min(MAX_REMOVED_FRACTION * body_kg / self._payload[0], 1.0)

    def draw_changes(self, random: np.random.Generator, count: int) -> Array:
        """Return what an estimator might report, (count, 2): the payload and the wear."""
        changed = (random.random((count, 2)) < CHANGED_FRACTION) & self._has_estimator
        sizes = random.uniform((self._min_payload, MIN_WEAR), (1.0, MAX_WEAR), (count, 2))
        return np.where(changed, sizes, 0.0)

    def estimate(self, physics: Physics, payload: float, wear: float) -> Physics:
        """Return the model as the estimator would correct it after such a change."""
        joints = self._plant.joints
        friction = np.column_stack([joints.coulomb, joints.stribeck, joints.viscous])
        coefficients = physics.actuators.coefficients.copy()
        coefficients[:, [COULOMB, STRIBECK, VISCOUS]] += wear * friction
        coefficients[:, BACKLASH] *= _backlash_factor(wear)
        return replace(
            physics,
            actuators=replace(physics.actuators, coefficients=coefficients),
            payload=physics.payload + payload * self._payload,
        )

    def draw_plants(self, random: np.random.Generator, changes: Array) -> Plant:
        """Return a batch of twins, one for each row of `changes`."""
        payload = changes[:, 0]
        wear = changes[:, 1, None]
        per_joint = (len(changes), self._joint_count)
        per_arm = (len(changes), 1)

        def error(size: float, shape: tuple[int, ...]) -> Array:
            return self._error_fraction * random.uniform(-size, size, shape)

        dry = 1 + wear + error(FRICTION_ERROR, per_joint)
        viscous = 1 + wear + error(FRICTION_ERROR, per_joint)
        breakaway = random.uniform(*self._breakaway_factors, per_joint)
        backlash = 1 + error(BACKLASH_ERROR, per_joint)
        extra_delay_s = error(DELAY_ERROR_S, per_arm)
        lag = 1 + error(LAG_ERROR, per_arm)
        payload_error = error(PAYLOAD_ERROR, payload.shape)

        nominal = self._plant.joints
        joints = nominal._replace(
            coulomb=dry * nominal.coulomb,
            stribeck=dry * breakaway * nominal.stribeck,
            viscous=viscous * nominal.viscous,
            backlash=_backlash_factor(wear) * backlash * nominal.backlash,
            delay_s=np.maximum(nominal.delay_s + extra_delay_s, 0.0),
            lag_s=lag * nominal.lag_s,
        )
        carried = np.maximum(payload + payload_error, self._min_payload)
        inertias = self._plant.inertias + carried[:, None, None] * self._payload_inertias
        return replace(self._plant, inertias=inertias, joints=joints)


def _backlash_factor(wear: Array | float) -> Array:
    return 1 + BACKLASH_GROWTH * np.maximum(wear, 0) / MAX_WEAR
