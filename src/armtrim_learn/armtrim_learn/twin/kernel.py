"""The twin's integration step, and the loops that run it, compiled by numba.

Each motor sticks and slips, and drives its link through backlash and a spring. Friction and the
contact of the gears are impulses, so the step is stable however stiff they are. `advance` runs
whole arms in closed loop. `replay` runs one joint along a log, which is what a fit needs. Both take
the same step, so a twin behaves in training as it did when it was fitted.

Parameters `p` and states `s` are NumPy records.
"""

import math
from typing import Any

import numba
import numpy as np

from armtrim.arrays import Array
from armtrim.model.twin import Joints

MAX_STEP_S = 0.004
_SWEEPS = 4  # So few suffice, since they start from the impulses of the step before.
_SETTLED_INTEGRAL_PER_S = 0.5  # A slower integral holds only a part of the load at the start.


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, float) for name in names])


PARAMETERS = _record(*Joints._fields)
STATE = _record(
    "angle",  # of the link
    "speed",
    "motor_angle",
    "motor_speed",
    "goal",  # the servo's, on its ramp
    "goal_speed",
    "integral",
    "drive",  # after its lag
    "load",  # the torque through the gears
    # These three are passed from `_drive_motor` to `_resolve_contacts`.
    "momentum",
    "inverse_rotor",
    "max_friction_impulse",
)
# What acts on a joint from outside its mechanism.
SURROUNDINGS = _record(
    "link_torque",  # of gravity and of the other links, in N m
    "gravity",  # as the URDF has it, in N m
    "torque",  # against the motor, in the drive's unit
    "friction",  # further dry friction, in the same unit
)
# One step of a log.
LOGGED = _record(
    *(SURROUNDINGS.names or ()), "command", "inverse_inertia", "angle", "speed", "encoder_offset"
)
ANGLE, MOTOR_SPEED, LOAD = range(3)  # the channels of a trace

_FAST = {"contract", "arcp", "reassoc", "nsz"}
_compiled = numba.njit(cache=True, error_model="numpy", fastmath=_FAST)
_inlined = numba.njit(error_model="numpy", fastmath=_FAST, forceinline=True)


def step_within(period_s: float, longest_s: float = MAX_STEP_S) -> float:
    """Return the longest integration step that divides a control period."""
    return period_s / math.ceil(period_s / longest_s - 1e-6)


def as_records(joints: Joints) -> np.recarray:
    """Return the joints' parameters as the kernels take them."""
    return np.rec.fromarrays(list(joints), dtype=PARAMETERS)


@_inlined
def _age_s(p: Any, h: float) -> float:
    """Return how long before a step's start the command was sent that acts in that step.

    A servo's error is taken at the step's end, which keeps even the stiffest servo stable.
    """
    return p.delay_s - h if p.servo_kp > 0 else p.delay_s


@_inlined
def _start(s: Any, p: Any, around: Any, command: float) -> None:
    """Put a joint whose link has its angle and speed into equilibrium with its first command."""
    s.load = around.link_torque
    s.motor_angle = s.angle + p.gear_compliance * s.load + np.sign(s.load) * p.backlash / 2
    s.motor_speed = s.speed
    s.goal_speed = s.speed
    s.integral = 0.0
    gravity = p.gravity_share * p.load_coupling * around.gravity
    if p.servo_kp == 0:
        s.drive = command - p.offset + gravity
        return
    friction = p.viscous * s.speed + p.coulomb * np.sign(s.speed)
    held = p.load_coupling * s.load + around.torque + friction
    s.drive = held + p.servo_kd * s.speed
    s.integral = (held - gravity) * min(p.servo_integral_per_s / _SETTLED_INTEGRAL_PER_S, 1.0)
    # A ramp's goal is where it gives that drive, or as near the command as friction lets it be.
    goal = s.angle + (s.drive - gravity - s.integral) / p.servo_kp
    band = (p.coulomb + p.stribeck + abs(p.load_coupling * s.load)) / p.servo_kp
    s.goal = min(max(command - p.offset - p.delay_s * s.speed, goal - band), goal + band)


@_inlined
def _ramp(s: Any, p: Any, command: float, h: float) -> None:
    """Move the servo's goal toward the command, no faster than lets it stop there."""
    way = command - s.goal
    change = p.max_acceleration * h
    stoppable = math.sqrt(change * change / 4 + 2 * p.max_acceleration * abs(way)) - change / 2
    wanted = math.copysign(min(stoppable, p.max_speed, abs(way) / h), way)
    s.goal_speed = min(max(wanted, s.goal_speed - change), s.goal_speed + change)
    s.goal += h * s.goal_speed


@_inlined
def _drive_motor(s: Any, p: Any, around: Any, command: float, h: float) -> None:
    """Find the motor's momentum after a step without dry friction or load, and what resists it."""
    speed = s.motor_speed
    rotor = p.rotor
    damping = p.viscous
    demand = command - p.offset
    if p.servo_kp > 0:
        _ramp(s, p, demand, h)
        sensed = s.motor_angle + p.senses_link * (s.angle - s.motor_angle) + h * speed
        demand = p.servo_kp * (s.goal - sensed)
        growth = h * p.servo_integral_per_s * (demand - p.servo_kd * speed)
        s.integral = min(max(s.integral + growth, -p.limit), p.limit)
        demand += s.integral
        rotor += p.servo_kp * h * h  # This is what taking the error at the step's end amounts to.
        damping += p.gain * p.servo_kd
    demand += p.gravity_share * p.load_coupling * around.gravity
    demand = min(max(demand, -p.limit), p.limit)
    s.drive += h / (h + p.lag_s) * (demand - s.drive)

    dry = p.coulomb + around.friction
    dry += p.load_friction * abs(p.load_coupling * s.load) + p.drive_friction * abs(s.drive)
    # The series of exp(x), in place of the function, halves the cost of a step.
    x = (speed / p.stribeck_rad_s) ** 2
    dry += p.stribeck / (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24))))
    dry = max(dry, 0.0)
    if p.smoothing_rad_s > 0:  # Smoothed friction becomes a damper, which cannot overshoot.
        size = abs(speed) + 1e-9
        damping += dry * math.tanh(size / p.smoothing_rad_s) / size
        dry = 0.0
    s.momentum = rotor * speed + h * (p.gain * s.drive - around.torque)
    s.inverse_rotor = 1 / (rotor + h * damping)
    s.max_friction_impulse = h * dry


@_inlined
def _gear_impulse(s: Any, p: Any, slip: float, inverse_inertia: float, h: float) -> float:
    """Return the impulse on a link that would otherwise outrun its motor at the speed `slip`."""
    bearing = h * p.bearing
    rubbing = min(max(-slip / inverse_inertia, -bearing), bearing)
    gap = s.angle - s.motor_angle + h * (slip + inverse_inertia * rubbing)
    overlap = gap - min(max(gap, -p.backlash / 2), p.backlash / 2)
    return rubbing - h * overlap / (h * h * inverse_inertia + p.gear_compliance)


@_inlined
def _resolve_contacts(s: Any, p: Any, free_speed: float, inverse_link: float, h: float) -> None:
    """Find the motor's speed and the gears' load, given the link's speed without that load."""
    # Suppose that the motor sticks, and let it slip if friction cannot hold it.
    s.motor_speed = 0.0
    impulse = _gear_impulse(s, p, free_speed, inverse_link, h)
    needed = s.momentum - p.load_coupling * impulse
    if abs(needed) > s.max_friction_impulse:
        unloaded = s.inverse_rotor * (s.momentum - math.copysign(s.max_friction_impulse, needed))
        give = p.load_coupling * s.inverse_rotor
        impulse = _gear_impulse(s, p, free_speed - unloaded, inverse_link + give, h)
        s.motor_speed = unloaded - give * impulse
    s.load = impulse / h


@_compiled
def start(state: Any, joints: Any, surroundings: Any, command: Array, which: Any) -> None:
    """Put the arms marked in `which` into equilibrium. The other arguments are (arms, n)."""
    for k in np.flatnonzero(which):
        for i in range(state.shape[1]):
            _start(state[k, i], joints[k, i], surroundings[k, i], command[k, i])


@_compiled
def advance(
    state: Any,
    joints: Any,
    surroundings: Any,
    inverse_mass: Array,
    commands: Array,
    newest: int,
    period_s: float,
    h: float,
) -> None:
    """Advance a batch of arms by one control period, in place.

    Projected Gauss-Seidel finds the impulses of all of an arm's joints together.

    Args:
        state: Records of `STATE`, (arms, n).
        joints: Records of `PARAMETERS`, (arms, n).
        surroundings: Records of `SURROUNDINGS`, (arms, n). The link torque has no inertial part.
        inverse_mass: Of the links, (arms, n, n).
        commands: A ring of past commands, (slots, arms, n).
        newest: The slot of this period's command.
        period_s: The control period.
        h: The integration step.
    """
    arms, n = state.shape
    speeds = np.empty(n)
    for k in range(arms):
        for step in range(round(period_s / h)):
            for i in range(n):
                age = (_age_s(joints[k, i], h) - step * h) / period_s
                whole = max(int(age), 0)
                later = commands[(newest - whole) % len(commands), k, i]
                earlier = commands[(newest - whole - 1) % len(commands), k, i]
                command = later + (age - whole) * (earlier - later)
                _drive_motor(state[k, i], joints[k, i], surroundings[k, i], command, h)
                speeds[i] = state[k, i].speed
                for j in range(n):
                    torque = state[k, j].load - surroundings[k, j].link_torque
                    speeds[i] += h * inverse_mass[k, i, j] * torque
            for _ in range(_SWEEPS):
                for i in range(n):
                    s = state[k, i]
                    old_load = s.load
                    free_speed = speeds[i] - h * inverse_mass[k, i, i] * old_load
                    _resolve_contacts(s, joints[k, i], free_speed, inverse_mass[k, i, i], h)
                    for j in range(n):
                        speeds[j] += h * inverse_mass[k, i, j] * (s.load - old_load)
            for i in range(n):
                s = state[k, i]
                s.speed = speeds[i]
                s.angle += h * s.speed
                s.motor_angle += h * s.motor_speed


@_compiled
def replay(
    joints: Any, log: Any, ends: Any, samples: Array, h: float, feedback: tuple[float, float]
) -> Array:
    """Run several candidates for one joint along a log, side by side.

    Args:
        joints: Records of `PARAMETERS`, (candidates,).
        log: Records of `LOGGED`, one for each step. It holds several windows, end to end. Each
            starts from the angle and the speed of its first step.
        ends: The step after each window's last.
        samples: When to report the state, counted in steps, in rising order.
        h: The integration step.
        feedback: The stiffness and damping with which the joint is pulled toward the log's angle
            and speed. Without them, a torque that is replayed would let it drift away.

    Returns:
        The traces, (3, samples, candidates): `ANGLE`, `MOTOR_SPEED` and `LOAD`.
    """
    stiffness, damping = feedback
    state = np.zeros(len(joints), STATE)
    traces = np.empty((3, len(samples), len(joints)))
    sample = 0
    first = 0
    for end in ends:
        for k in range(len(joints)):
            state[k].angle = log[first].angle
            state[k].speed = log[first].speed
            _start(state[k], joints[k], log[first], log[first].command)
        for step in range(first, end):
            now = log[step]
            for k in range(len(joints)):
                s = state[k]
                p = joints[k]
                due = step - _age_s(p, h) / h
                sent = min(max(due, first), end - 1.000001)
                earlier = log[int(sent)].command
                command = earlier + (sent - int(sent)) * (log[int(sent) + 1].command - earlier)
                if (
                    due < first and p.servo_kp > 0
                ):  # It was sent before the window, in steady motion.
                    command += (due - first) * h * log[first].speed
                command += stiffness * (now.angle - s.angle) + damping * (now.speed - s.speed)
                _drive_motor(s, p, now, command, h)
            for k in range(len(joints)):
                s = state[k]
                free_speed = s.speed - h * now.inverse_inertia * now.link_torque
                _resolve_contacts(s, joints[k], free_speed, now.inverse_inertia, h)
                s.speed = free_speed + h * now.inverse_inertia * s.load
                s.angle += h * s.speed
                s.motor_angle += h * s.motor_speed
            while sample < len(samples) and samples[sample] < step + 1:
                for k in range(len(joints)):
                    s = state[k]
                    traces[ANGLE, sample, k] = s.angle - (step + 1 - samples[sample]) * h * s.speed
                    traces[MOTOR_SPEED, sample, k] = s.motor_speed
                    traces[LOAD, sample, k] = s.load
                sample += 1
        first = end
    return traces


@_compiled
def respond(
    p: Any,
    torques: Array,
    inverse_inertia: Array,
    stuck: Any,
    samples: Array,
    h: float,
    feedback: tuple[float, float],
) -> Array:
    """Return how far small torques against the motor move the link, (samples, torques).

    This is `replay` of one window, linearised about a trace: the gears stay in contact, and the
    motor stands still wherever it was `stuck`. `torques` is (steps, torques).
    """
    stiffness, damping = feedback
    count = torques.shape[1]
    angle = np.zeros(count)
    speed = np.zeros(count)
    motor_angle = np.zeros(count)
    motor_speed = np.zeros(count)
    integral = np.zeros(count)
    drive = np.zeros(count)
    response = np.zeros((len(samples), count))
    kp = p.servo_kp
    kd = p.servo_kd
    senses_link = p.senses_link
    growth = h * p.servo_integral_per_s
    rotor = p.rotor + kp * h * h
    lag = h / (h + p.lag_s)
    sample = 0
    for step in range(len(torques)):
        inverse_link = inverse_inertia[step]
        inverse_rotor = 0.0 if stuck[step] else 1 / (rotor + h * (p.viscous + kd))
        give = p.load_coupling * inverse_rotor
        spring = h / (h * h * (inverse_link + give) + p.gear_compliance)
        torque = torques[step]
        for k in range(count):
            twist = angle[k] - motor_angle[k]
            demand = -kp * (motor_angle[k] + senses_link * twist + h * motor_speed[k])
            integral[k] += growth * (demand - kd * motor_speed[k])
            demand += integral[k] - stiffness * angle[k] - damping * speed[k]
            drive[k] += lag * (demand - drive[k])
            unloaded = inverse_rotor * (rotor * motor_speed[k] + h * (drive[k] - torque[k]))
            impulse = -spring * (twist + h * (speed[k] - unloaded))
            motor_speed[k] = unloaded - give * impulse
            speed[k] += inverse_link * impulse
            motor_angle[k] += h * motor_speed[k]
            angle[k] += h * speed[k]
        while sample < len(samples) and samples[sample] < step + 1:
            for k in range(count):
                response[sample, k] = angle[k] - (step + 1 - samples[sample]) * h * speed[k]
            sample += 1
    return response
