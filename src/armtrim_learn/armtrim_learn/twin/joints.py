"""The mechanisms that a version's twin has: the fitted ones, or those that its terms imply."""

import numpy as np

from armtrim.model.dynamics import Physics
from armtrim.model.friction import (
    BACKLASH,
    COULOMB,
    LOAD,
    OFFSET,
    REFINEMENT_GROUPS,
    RIPPLE_COS,
    RIPPLE_SIN,
    ROTOR,
    STRIBECK,
    VISCOUS,
)
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import Servos
from armtrim.model.twin import NO_LIMIT, Joints, Twin
from armtrim.robot.robot import Robot

# A regression does not tell a first-order lag from a pure delay, so what it finds is split in two.
LAG_FRACTION = 0.4  # of a torque's delay, which becomes a lag
SERVO_DELAY_FRACTION = 0.4  # of a servo's lag, which becomes a delay
STICKING_SMOOTHING_RAD_S = 0.004  # Friction that changes sign faster than this is taken to stick.
_MIN_ROTOR_FRACTION = 0.01  # of the link's inertia


def joints_of(robot: Robot, physics: Physics, twin: Twin | None, takes_positions: bool) -> Joints:
    """Return the mechanisms for one kind of command. `physics` has been through `commanded`."""
    if twin is None or twin.takes_positions != takes_positions:
        return implied_servos(robot, physics) if takes_positions else implied_motors(robot, physics)
    if takes_positions:
        return twin.joints
    wear = (physics.actuators.coefficients - twin.fitted_with).T
    joints = twin.joints
    return joints._replace(
        coulomb=np.maximum(joints.coulomb + wear[COULOMB], 0.0),
        load_friction=np.maximum(joints.load_friction + wear[LOAD], 0.0),
        stribeck=np.maximum(joints.stribeck + wear[STRIBECK], 0.0),
        viscous=np.maximum(joints.viscous + wear[VISCOUS], 0.0),
        backlash=np.maximum(joints.backlash + wear[BACKLASH], 0.0),
        offset=joints.offset + wear[OFFSET],
    )


def implied_motors(robot: Robot, physics: Physics) -> Joints:
    """Return the joints of a torque arm from a model that has been through `commanded`.

    Where the model smooths friction or leads a delay, these stick and lag.
    """
    actuators = physics.actuators
    link_inertia = RigidBody(robot, physics.loaded(robot)).joint_inertia(robot.home)
    terms = actuators.coefficients.T
    coulomb = terms[COULOMB]
    if actuators.refinements is not None:  # The presliding elements carry this part.
        coulomb = coulomb - actuators.refinements[:, REFINEMENT_GROUPS["presliding_nm"]].sum(axis=1)
    smoothing = actuators.smoothing_rad_s
    return Joints.ideal(
        len(robot.joints),
        rotor=np.maximum(terms[ROTOR], _MIN_ROTOR_FRACTION * link_inertia + 1e-6),
        coulomb=coulomb,
        load_friction=terms[LOAD],
        stribeck=terms[STRIBECK],
        stribeck_rad_s=actuators.stribeck_rad_s,
        smoothing_rad_s=np.where(smoothing > STICKING_SMOOTHING_RAD_S, smoothing, 0.0),
        viscous=terms[VISCOUS],
        offset=terms[OFFSET],
        ripple_sin=terms[RIPPLE_SIN],
        ripple_cos=terms[RIPPLE_COS],
        ripple_per_rad=actuators.ripple_per_rad,
        backlash=np.maximum(terms[BACKLASH], 0.0),
        delay_s=(1 - LAG_FRACTION) * actuators.delay_s + robot.drive.period_s / 2,
        lag_s=LAG_FRACTION * actuators.delay_s,
        limit=np.minimum(robot.limits.torque, NO_LIMIT),
        gravity_share=float(bool(robot.drive.command.robot_adds_gravity)),
    )


def implied_servos(robot: Robot, physics: Physics) -> Joints:
    """Return proportional servos behind a delay, with the model's deflection, lag and deadband."""
    coefficients = (physics.servos or Servos.nominal(robot)).coefficients
    compliance, lag_s, lag_s2, deadband, backlash, _ = np.maximum(coefficients, 0.0).T
    terms = physics.actuators.coefficients.T
    delay_s = SERVO_DELAY_FRACTION * lag_s
    response_s = lag_s - delay_s
    inertia_s2 = np.maximum(lag_s2 - delay_s**2 / 2 - delay_s * response_s, response_s**2 / 8)
    return Joints.ideal(
        len(robot.joints),
        rotor=compliance * np.maximum(terms[ROTOR], 0.0) + inertia_s2,
        coulomb=compliance * terms[COULOMB] + deadband,
        load_friction=np.maximum(terms[LOAD], 0.0),
        stribeck=compliance * terms[STRIBECK],
        stribeck_rad_s=physics.actuators.stribeck_rad_s,
        viscous=compliance * np.maximum(terms[VISCOUS], 0.0) + response_s,
        offset=compliance * terms[OFFSET] + coefficients[:, -1],
        backlash=backlash,
        delay_s=delay_s,
        servo_kp=1.0,
        load_coupling=compliance,
    )
