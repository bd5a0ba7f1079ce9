"""Compares a resting arm's effort with the model's gravity, for its units, sign and payload.

At rest, friction can carry part of the weight, so only what lies outside its band counts.
"""

import numpy as np

from armtrim.arrays import Array
from armtrim.commissioning.built_in import driver_of
from armtrim.commissioning.findings import Finding, Level, Samples, listed
from armtrim.model.dynamics import torque_scale
from armtrim.model.friction import COULOMB, LOAD, OFFSET, STRIBECK
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import Version
from armtrim.robot.profile import Effort
from armtrim.robot.robot import Robot

RESTING_RAD = 0.02  # the most that a joint may wander while it is watched
FRICTION_FRACTION = 0.08  # of the torque limit, until friction is identified
MODEL_ERROR_FRACTION = 0.02  # of the torque limit, once it is
TOOL_REACH_M = 0.1
UR_NM_PER_AMPERE = (5.0, 20.0)  # the range of its arms' torque constants
_UNSTATED = Effort(scale=1.0, includes_gravity=True)


def check_effort(robot: Robot, version: Version, samples: Samples) -> list[Finding]:
    """Judge whether the driver reports effort and, if the arm rests, what that effort means."""
    stated = robot.profile.effort
    absent = ~np.isfinite(samples.effort).all(axis=0)
    if absent.any():
        names = listed(np.array(robot.joints)[absent])
        message = f"no effort is reported for {names}, so torque cannot be identified or compared"
        if stated is None:
            return [Finding("ok", "effort", f"{message}; the profile expects none")]
        fix = "export the effort state interface, or remove 'effort' from a position arm's profile"
        return [Finding("warning", "effort", message, fix)]
    if not samples.effort.any():
        message = "it is exactly zero on every joint, so units and payload were not compared"
        fix = "power the drives and release the brakes; if it stays zero, the driver reports none"
        return [Finding("warning" if stated else "skipped", "effort", message, fix)]
    wander = np.abs(robot.limits.difference(samples.position, samples.position[0]))
    if not wander.max() <= RESTING_RAD:
        message = "the arm did not stand still, so effort and payload were not compared"
        return [Finding("skipped", "effort", message, "run the check while it holds a pose")]
    return _against_gravity(robot, version, samples.position[:1], np.median(samples.effort, axis=0))


def _against_gravity(robot: Robot, version: Version, pose: Array, effort: Array) -> list[Finding]:
    """Return the simplest explanation of the effort, (n,), that holds one pose, (1, n)."""
    meaning = robot.profile.effort or _UNSTATED
    gravity, band = _expected(robot, version, pose)
    reported = effort * np.array(meaning.scale)
    torque = reported
    if not meaning.includes_gravity:
        torque = reported + RigidBody(robot).gravity(pose)[0]
    excess = torque - gravity

    def fits(error: Array, slack: float = 1.0) -> bool:
        return bool((np.abs(error) <= slack * band).all())

    if fits(excess) and fits(gravity, 1.5):
        message = "gravity is too small in this pose to tell effort's units from friction"
        return [Finding("skipped", "effort", message, "stretch the arm out level and check again")]
    agrees = Finding("ok", "effort", "its units and sign agree with the model's gravity")
    per_kg = _payload_torque(robot, pose)
    mass_kg = _best_factor(per_kg, excess, band)
    factor = _best_factor(reported, gravity, band)
    proportional = fits(factor * reported - gravity)
    in_amperes = UR_NM_PER_AMPERE[0] < factor < UR_NM_PER_AMPERE[1]
    expects_torque = driver_of(robot) == "ur" and not meaning.includes_gravity
    if expects_torque and in_amperes and proportional:
        return [_fell_back_to_amperes(factor)]
    if fits(excess):
        return [agrees, _no_payload(per_kg, band)]
    if not meaning.includes_gravity and fits(reported - gravity):
        message = "it shows the arm's weight, and the profile says that it does not"
        return [Finding("error", "effort", message, "set 'effort.includes_gravity: true'")]
    if meaning.includes_gravity and not 1 / 3 < factor < 2:
        return [_wrong_units(robot, meaning, factor, proportional, near_zero=fits(reported))]
    if fits(excess - mass_kg * per_kg, 1.5):
        side = "more" if mass_kg > 0 else "less"
        message = f"the arm seems to carry {abs(mass_kg):.2g} kg {side} than the model knows"
        fix = "add the tool to the URDF or identify with it on; failing that, see 'effort.scale'"
        return [Finding("warning", "payload", message, fix)]
    worst = int(np.argmax(np.abs(excess) / band))
    message = (
        f"{robot.joints[worst]} is {excess[worst]:+.3g} N m from the model's {gravity[worst]:.3g}"
    )
    fix = "see that nothing touches the arm; then check that joint's 'effort.scale' and the URDF"
    return [Finding("warning", "effort", message, fix)]


def _fell_back_to_amperes(factor: float) -> Finding:
    """Return the warning for a UR that reports amperes in place of torque without gravity.

    Amperes are small enough to pass for that, but they follow gravity.
    """
    message = (
        f"it should be N m without gravity, but follows gravity at {factor:.2g} N m a unit: on old "
        "PolyScope the driver falls back to amperes (a small unknown payload looks the same)"
    )
    fix = (
        "update PolyScope, or start the driver with use_currents_as_efforts:=true and state the "
        "torque constants in 'effort.scale'"
    )
    return Finding("warning", "effort", message, fix)


def _expected(robot: Robot, version: Version, pose: Array) -> tuple[Array, Array]:
    """Return the torque that holds the pose, and how far friction may move it, (n,) each."""
    terms = version.physics.actuators.coefficients
    limit = torque_scale(robot)
    if not terms[:, COULOMB].any():
        return RigidBody(robot).gravity(pose)[0], FRICTION_FRACTION * limit
    gravity = RigidBody(robot, version.physics.loaded(robot)).gravity(pose)[0]
    friction = np.abs(terms[:, [COULOMB, STRIBECK]]).sum(axis=1) + np.abs(terms[:, LOAD] * gravity)
    return gravity + terms[:, OFFSET], friction + MODEL_ERROR_FRACTION * limit


def _payload_torque(robot: Robot, pose: Array) -> Array:
    """Return the torque of one kilogram just beyond the last joint, (n,).

    The mass lies on the line from the joint before.
    """
    last = max(range(len(robot.bodies)), key=lambda index: robot.bodies[index].driver)
    placement = robot.bodies[last].placement
    outward = placement[:3, :3].T @ placement[:3, 3]
    inertias = np.zeros((len(robot.bodies), 10))
    inertias[last, 0] = 1.0
    inertias[last, 1:4] = TOOL_REACH_M * outward / (np.linalg.norm(outward) or 1.0)
    return RigidBody(robot, inertias).gravity(pose)[0]


def _best_factor(shape: Array, target: Array, band: Array) -> float:
    """Return the k for which k `shape` is nearest to `target`, measured in bands."""
    return float(np.linalg.lstsq((shape / band)[:, None], target / band, rcond=None)[0][0])


def _no_payload(per_kg: Array, band: Array) -> Finding:
    sensitivity = float(np.abs(per_kg / band).max())
    if sensitivity < 1e-3:
        message = "a payload would load no joint in this pose"
        return Finding("skipped", "payload", message, "stretch the arm out level and check again")
    return Finding(
        "ok", "payload", f"none seen; friction could hide about {1 / sensitivity:.2g} kg"
    )


def _wrong_units(
    robot: Robot, meaning: Effort, factor: float, proportional: bool, near_zero: bool
) -> Finding:
    level: Level = "error" if robot.profile.effort else "warning"
    without_gravity = "if the driver subtracts gravity, set 'effort.includes_gravity: false'"
    if driver_of(robot) == "ur":
        without_gravity += " and 'effort.scale: 1', as with use_currents_as_efforts:=false"
    if near_zero and not proportional:
        message = "it is near zero although the arm carries its weight"
        return Finding(level, "effort", message, f"{without_gravity}; or power the drives")
    scale = factor * float(np.median(meaning.scale))
    if abs(scale) > 2:
        unit = "amperes"
    elif abs(scale) < 0.1:
        unit = "raw counts or mA"
    else:
        unit = "N m"
    message = f"it has to be multiplied by {factor:.2g} to match the model's gravity"
    message += f": it looks like {unit}"
    if factor < 0:
        message += ", with the opposite sign"
    fix = f"set 'effort.scale' to about {scale:.2g}, or better to the data sheet's values"
    return Finding(level, "effort", message, f"{fix}; {without_gravity}" if near_zero else fix)
