"""How the twins differ from the model, and how much of that the estimator is taken to know."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import BACKLASH, COULOMB, STRIBECK, VISCOUS
from armtrim._model.payload import carrier, with_payload
from armtrim._model.physics import Physics
from armtrim._robot.robot import Robot, drive_of
from armtrim_learn._twin.plant import Plant

PAYLOAD_KG_PER_NM = 0.01  # of the strongest joint: the most that is added, 1.5 kg on a UR5e
MOST_REMOVED = 0.6  # of the mass of the body that carries the tool
WEAR = (-0.15, 0.6)
WORN_BACKLASH = 2.0  # added at the most wear, as a share
CHANGED_SHARE = 0.5  # of the motions, on an arm that has an estimator
# What stays unknown, each uniform within plus or minus this.
FRICTION_SHARE, PAYLOAD_SHARE, BACKLASH_SHARE, LAG_SHARE, DELAY_S = 0.08, 0.05, 0.5, 0.3, 0.001
# A fit leaves out stuck joints and smooths the rest, so it reads the breakaway peak low.
IDENTIFIED_BREAKAWAY = (0.9, 1.6)


class Variation:
    def __init__(self, robot: Robot, plant: Plant, identified: bool = False) -> None:
        self._breakaway = IDENTIFIED_BREAKAWAY if identified else (1.0, 1.0)
        self._robot, self._plant = robot, plant
        self._estimated = drive_of(robot).interface == "effort"
        mass, *moment = plant.inertias[carrier(robot), :4]
        kg = PAYLOAD_KG_PER_NM * float(robot._limits.torque.max())
        # At the body's own centre, where taking mass away leaves it physical.
        self.payload = kg * np.append(1.0, np.array(moment) / max(mass, 1e-9))
        self._loaded = with_payload(robot, 0 * plant.inertias, self.payload)
        self._lightest = -min(MOST_REMOVED * mass / kg, 1.0)

    def changes(self, random: np.random.Generator, count: int) -> Array:
        """What an estimator reports, (count, 2): payload in units of `self.payload`, and wear."""
        changed = self._estimated * (random.random((count, 2)) < CHANGED_SHARE)
        return changed * random.uniform((self._lightest, WEAR[0]), (1.0, WEAR[1]), (count, 2))

    def estimate(self, physics: Physics, payload: float, wear: float) -> Physics:
        joints, coefficients = self._plant.joints, physics.actuators.coefficients.copy()
        friction = np.column_stack([joints.coulomb, joints.stribeck, joints.viscous])
        coefficients[:, [COULOMB, STRIBECK, VISCOUS]] += wear * friction
        coefficients[:, BACKLASH] *= _play(wear)
        actuators = replace(physics.actuators, coefficients=coefficients)
        return replace(
            physics, actuators=actuators, payload=physics.payload + payload * self.payload
        )

    def draw(self, random: np.random.Generator, changes: Array) -> Plant:
        """A twin for each of `changes`."""
        (payload, wear), count = changes.T, len(changes)
        joints = self._plant.joints

        def about_zero(size: float, columns: int = len(self._robot.joints)) -> Array:
            return random.uniform(-size, size, (count, columns))

        dry, wet = (1 + wear[:, None] + about_zero(FRICTION_SHARE) for _ in range(2))
        joints = joints._replace(
            coulomb=dry * joints.coulomb,
            stribeck=dry * random.uniform(*self._breakaway, dry.shape) * joints.stribeck,
            viscous=wet * joints.viscous,
            backlash=_play(wear[:, None]) * (1 + about_zero(BACKLASH_SHARE)) * joints.backlash,
            delay_s=np.maximum(joints.delay_s + about_zero(DELAY_S, 1), 0.0),
            lag_s=(1 + about_zero(LAG_SHARE, 1)) * joints.lag_s,
        )
        carried = np.maximum(payload + about_zero(PAYLOAD_SHARE, 1)[:, 0], self._lightest)
        inertias = self._plant.inertias + carried[:, None, None] * self._loaded
        return replace(self._plant, inertias=inertias, joints=joints)


def _play(wear: Array | float) -> Array:
    return 1 + WORN_BACKLASH * np.maximum(wear, 0) / WEAR[1]
