"""One time step of a simulated arm's firmware, motors and gears, compiled by numba.

The firmware turns a command into a motor torque, which lags. That torque, the viscous friction and
the ripple are applied to the MuJoCo mechanism, and MuJoCo is told how much dry friction there is.
Each joint has one record of constants and one of state, so that a call has few arguments.
"""

import math
from typing import Any

import numba
import numpy as np

from armtrim.arrays import Array
from armtrim.robot.robot import Robot
from armtrim_sim.effects import RIPPLE_ORDERS, WAVES, Effects
from armtrim_sim.parameters import PlantParameters

# The kinds of command. Until the first one comes, the brakes are on.
BRAKED = 0
EFFORT = 1
POSITION = 2
VELOCITY = 3
STOP = 4  # the robot brakes by itself, and then stands

OWN_STOP_S = 0.2
_BLOCK_STRENGTH = 5.0  # what an obstacle can bear, as a multiple of the joint's torque limit
_MOVING_RAD_S = 0.05  # a joint warms up above this speed
_COMPENSATION_RAD_S = 0.02  # the robot's own friction compensation fades in over this speed
_LINEAR_RAD_S = 0.05  # below this speed, viscous friction is linear whatever its exponent

# The fields of `PlantParameters` that each joint's record holds under the same name.
_PARAMETERS = (
    "adds_coulomb",
    "adds_gravity",
    "adds_viscous",
    "bearing_friction",
    "coulomb",
    "ignores_torque",
    "load_friction",
    "max_step_rad",
    "max_torque_rate",
    "ripple",
    "ripple_per_rad",
    "ripple_phase",
    "servo_integral_per_s",
    "servo_kd",
    "servo_knows_gravity",
    "servo_kp",
    "servo_senses_link",
    "stribeck_peak",
    "stribeck_rad_s",
    "torque_constant",
    "viscous",
    "warm_up_s",
    "warm_viscous_drop",
)
STATE = np.dtype(
    [
        ("interface", np.int64),  # the kind of the last command
        ("goal", float),  # the servo's
        ("integral", float),
        ("ramp_speed", float),
        ("stop_from_speed", float),
        ("stopping_for_s", float),
        ("wanted", float),  # the torque that the firmware asks for
        ("drive", float),  # the motor's torque, after its lag
        ("compensation", float),  # the robot's own, of friction
        ("warmth", float),  # from 0, cold, to 1
    ]
)
_Record = Any  # one joint's entry in a structured array

_compiled = numba.njit(cache=True, error_model="numpy")


def joint_constants(
    robot: Robot, plant: PlantParameters, step_s: float, motor: Array, backlash: Array
) -> tuple[np.ndarray, Array]:
    """Return a record of constants for each joint, and the coupling's wave vectors.

    Args:
        robot: The arm, for its limits.
        plant: Its true parameters.
        step_s: The time step.
        motor: The index of each joint's motor hinge in the MuJoCo model.
        backlash: The index of each joint's backlash hinge.
    """
    effects = plant.effects or Effects.none(len(robot.joints))
    max_speed, max_acceleration = plant.servo_ramp or (np.inf, np.inf)
    scalars = {name: getattr(plant, name) for name in _PARAMETERS}
    scalars.update(
        step_s=step_s,
        continuous=robot.limits.continuous,
        torque_limit=plant.stall_torque or robot.limits.torque,
        count_rad=plant.count_rad,
        drive_response=-np.expm1(-step_s / plant.drive_lag_s),
        ramp_speed=max_speed,
        ramp_acceleration=max_acceleration,
        has_effects=plant.effects is not None,
        viscous_exponent=effects.viscous_exponent,
    )
    series = {
        "coupling": effects.coupling,
        "coupling_phase": effects.coupling_phase,
        "friction_wave": effects.friction_wave,
        "friction_wave_per_rad": effects.friction_wave_per_rad,
        "friction_wave_phase": effects.friction_wave_phase,
        "load_ripple": effects.load_ripple,
        "load_ripple_phase": effects.load_ripple_phase,
    }
    fields: list[tuple] = [("motor", np.int64), ("backlash", np.int64)]
    fields += [(name, float) for name in scalars]
    fields += [(name, float, values.shape[1:]) for name, values in series.items()]
    joints = np.zeros(len(robot.joints), fields)
    for name, values in {"motor": motor, "backlash": backlash, **scalars, **series}.items():
        joints[name] = values
    return joints, effects.coupling_per_rad


@_compiled
def step_drives(
    joints: np.ndarray,
    coupling_per_rad: Array,
    states: np.ndarray,
    interface: int,
    command: Array,
    gravity: Array,
    blocked: np.ndarray,
    angles: Array,
    speeds: Array,
    loads: Array,
    applied: Array,
    dry_friction: Array,
) -> None:
    """Advance one arm's drives by a step, and fill in `applied` and `dry_friction` for MuJoCo.

    Args:
        joints: The records from `joint_constants`.
        coupling_per_rad: The wave vectors from `joint_constants`.
        states: A `STATE` for each joint, which is updated.
        interface: The kind of command.
        command: The command that reaches the firmware now, (n,).
        gravity: The gravity torque as far as the robot knows it, (n,).
        blocked: The joints that an obstacle holds fast, (n,).
        angles: The angles of MuJoCo's hinges, (2 n,). The remaining arrays go by hinge too.
        speeds: Their speeds.
        loads: The torque that the gears passed on to the links in the last step.
        applied: The torques to apply.
        dry_friction: The dry friction.
    """
    accepted = True
    for i in range(len(joints)):
        joint = joints[i]
        state = states[i]
        if interface != state.interface:
            sensed = _sensed_angle(joint, angles)
            _take_over(joint, state, interface, sensed, speeds[joint.motor], gravity[i])
        if abs(_difference(joint, command[i], state.goal)) > joint.max_step_rad:
            accepted = False

    for i in range(len(joints)):
        joint = joints[i]
        state = states[i]
        angle = angles[joint.motor]
        speed = speeds[joint.motor]
        load = abs(loads[joint.backlash])

        if interface == EFFORT and not joint.ignores_torque:
            wanted = _commanded_torque(joint, state, command[i], gravity[i])
        else:
            _move_goal(joint, state, interface, command[i], accepted)
            wanted = _servo_torque(joint, state, _sensed_angle(joint, angles), speed, gravity[i])
        torque = joint.torque_constant * _lagged(joint, state, wanted)
        state.interface = interface

        coulomb = joint.coulomb + joint.load_friction * load
        viscous = joint.viscous * (1 - joint.warm_viscous_drop * state.warmth) * speed
        if abs(speed) > _MOVING_RAD_S:
            state.warmth += (1 - state.warmth) * joint.step_s / joint.warm_up_s
        state.compensation = 0.0
        if interface == EFFORT:
            # The robot cannot know which way a stuck joint will go, so it adds nothing at rest.
            fraction = joint.adds_coulomb * math.tanh(speed / _COMPENSATION_RAD_S)
            state.compensation = fraction * coulomb + joint.adds_viscous * viscous

        torque += joint.ripple * math.sin(joint.ripple_per_rad * angle + joint.ripple_phase)
        if joint.has_effects:
            torque += _coupling_torque(joints, i, coupling_per_rad[i], angles)
            torque += load * _load_ripple(joint, angle)
            coulomb *= _friction_factor(joint, angle)
            viscous *= math.hypot(speed, _LINEAR_RAD_S) ** (joint.viscous_exponent - 1)

        breakaway = 1 + joint.stribeck_peak * math.exp(-((speed / joint.stribeck_rad_s) ** 2))
        applied[joint.motor] = torque + state.compensation - viscous
        dry_friction[joint.motor] = coulomb * breakaway
        dry_friction[joint.backlash] = joint.bearing_friction
        if blocked[i]:
            dry_friction[joint.motor] += _BLOCK_STRENGTH * joint.torque_limit


@_compiled
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@_compiled
def _difference(joint: _Record, target: float, angle: float) -> float:
    """Return `target - angle`, the short way round if the joint is continuous."""
    if joint.continuous:
        return (target - angle + math.pi) % (2 * math.pi) - math.pi
    return target - angle


@_compiled
def _sensed_angle(joint: _Record, angles: Array) -> float:
    """Return the angle that the servo senses: the motor's, or the link's encoder's."""
    if not joint.servo_senses_link:
        return angles[joint.motor]
    link = angles[joint.motor] + angles[joint.backlash]
    return np.rint(link / joint.count_rad) * joint.count_rad


@_compiled
def _take_over(
    joint: _Record, state: _Record, interface: int, angle: float, speed: float, gravity: float
) -> None:
    """Start the servo on another kind of command. It takes the load over as it is."""
    state.goal = angle
    state.ramp_speed = 0.0
    state.integral = 0.0
    if state.interface != BRAKED and joint.servo_integral_per_s > 0:
        state.integral = state.wanted - joint.servo_knows_gravity * gravity
    if interface == STOP:
        lag_s = joint.servo_kd / joint.servo_kp
        state.goal = angle + lag_s * speed
        state.stop_from_speed = speed
        state.stopping_for_s = 0.0


@_compiled
def _commanded_torque(joint: _Record, state: _Record, command: float, gravity: float) -> float:
    """Pass an effort command on, perhaps with gravity added and its rate limited."""
    torque = command + gravity if joint.adds_gravity else command
    if state.interface == BRAKED:
        return torque
    change = joint.max_torque_rate * joint.step_s
    return _clip(torque, state.wanted - change, state.wanted + change)


@_compiled
def _move_goal(
    joint: _Record, state: _Record, interface: int, command: float, accepted: bool
) -> None:
    """Move the servo's goal as the command says. A position that is not accepted is ignored."""
    if interface == POSITION:
        _ramp_to(joint, state, command if accepted else state.goal)
    elif interface == VELOCITY:
        state.goal += command * joint.step_s
    elif interface == STOP:
        state.stopping_for_s += joint.step_s
        speed_left = max(1 - state.stopping_for_s / OWN_STOP_S, 0.0)
        state.goal += speed_left * state.stop_from_speed * joint.step_s


@_compiled
def _ramp_to(joint: _Record, state: _Record, target: float) -> None:
    """Move the goal along the quickest way to rest at `target`, if the servo plans one."""
    if math.isinf(joint.ramp_acceleration):
        state.goal = target
        return
    way = target - state.goal
    change = joint.ramp_acceleration * joint.step_s
    stoppable = math.sqrt(change**2 / 4 + 2 * joint.ramp_acceleration * abs(way)) - change / 2
    wanted = np.sign(way) * min(stoppable, joint.ramp_speed)
    state.ramp_speed = _clip(wanted, state.ramp_speed - change, state.ramp_speed + change)
    state.goal += state.ramp_speed * joint.step_s


@_compiled
def _servo_torque(
    joint: _Record, state: _Record, angle: float, speed: float, gravity: float
) -> float:
    """Return the torque of a P loop on position around a PI loop on speed."""
    pd_torque = joint.servo_kp * _difference(joint, state.goal, angle) - joint.servo_kd * speed
    integral = state.integral + joint.servo_integral_per_s * pd_torque * joint.step_s
    state.integral = _clip(integral, -joint.torque_limit, joint.torque_limit)
    return pd_torque + state.integral + joint.servo_knows_gravity * gravity


@_compiled
def _lagged(joint: _Record, state: _Record, wanted: float) -> float:
    """Let the motor's torque approach `wanted`, and return its mean over the step."""
    state.wanted = _clip(wanted, -joint.torque_limit, joint.torque_limit)
    # The brakes open once the drives carry the first command.
    before = state.wanted if state.interface == BRAKED else state.drive
    state.drive = before + joint.drive_response * (state.wanted - before)
    return (before + state.drive) / 2


@_compiled
def _coupling_torque(joints: np.ndarray, i: int, per_rad: Array, angles: Array) -> float:
    """Return the torque on joint `i` that depends on several joints' angles, as a cable's does."""
    torque = 0.0
    for wave in range(WAVES):
        phase = joints[i].coupling_phase[wave]
        for j in range(len(joints)):
            phase += per_rad[wave, j] * angles[joints[j].motor]
        torque += joints[i].coupling[wave] * math.sin(phase)
    return torque


@_compiled
def _load_ripple(joint: _Record, angle: float) -> float:
    """Return the ripple as a fraction of the load."""
    ripple = 0.0
    for k in range(len(RIPPLE_ORDERS)):
        phase = RIPPLE_ORDERS[k] * joint.ripple_per_rad * angle + joint.load_ripple_phase[k]
        ripple += joint.load_ripple[k] * math.sin(phase)
    return ripple


@_compiled
def _friction_factor(joint: _Record, angle: float) -> float:
    """Return the dry friction at this angle over its mean."""
    factor = 1.0
    for wave in range(WAVES):
        phase = joint.friction_wave_per_rad[wave] * angle + joint.friction_wave_phase[wave]
        factor += joint.friction_wave[wave] * math.sin(phase)
    return factor
