"""The ways in which a log's torque can be wrong, each as a change of the rows that undoes it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from armtrim.arrays import Array, resample, rms
from armtrim.robot.robot import Robot, effort_scale
from armtrim.signals import Motion
from armtrim_learn.identification.coarse_fit import TorqueRows, moving_rms

# A sound log of an arm with a careless URDF may seem to have a fault of up to these sizes.
USUAL_GAIN = 1.3
USUAL_GAIN_OF_ONE_JOINT = 1.35
USUAL_DELAY_S = 0.035
USUAL_ZERO_RAD = 0.15
USUAL_TILT_RAD = 0.15
_DELAYS_S = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, -0.1, -0.2, -0.35, -0.5)
_ZEROS_RAD = (0.0, np.pi / 2, -np.pi / 2, np.pi)
_GROSS = 10.0  # the severity of a fault that has no size


@dataclass(frozen=True, eq=False)
class Fault:
    """One way in which a log can be wrong. Its size is a vector, which may be empty.

    Attributes:
        kind: A name for programs, such as "delay".
        undo: Given a size, it returns the rows as a model would explain them if the fault is real.
        describe: Given a size, it returns the cause and the remedy for people to read.
        severity: Given a size, it returns that as a multiple of what a sound log may show.
        starts: The sizes from which the search begins.
        spread: How far each entry of the size may be from a start.
    """

    kind: str
    undo: Callable[[Array], TorqueRows]
    describe: Callable[[Array], str]
    severity: Callable[[Array], float] = lambda _: _GROSS
    starts: list[Array] = field(default_factory=lambda: [np.zeros(0)])
    spread: Callable[[Array], Array] = np.abs


def possible_faults(
    robot: Robot, all_rows: TorqueRows, rows: TorqueRows, model_torque: Array
) -> Iterator[Fault]:
    """Yield every fault to try on `rows`, which are a sample of `all_rows`.

    `model_torque` is the reference model's torque in those rows, (R, n).
    """
    yield from _scale_faults(robot, rows, model_torque)
    yield from _gravity_faults(robot, rows)
    yield from _timing_faults(all_rows, rows)
    yield _bias_of_every_joint(rows)
    for joint in range(len(robot.joints)):
        yield from _joint_faults(robot, rows, joint)
    for pair in itertools.combinations(range(len(robot.joints)), 2):
        yield from _swap_faults(robot, rows, pair)


def _constant(value: float) -> Callable[[Array], Array]:
    return lambda size: np.full(len(size), value)


def _sizes(*values: float) -> list[Array]:
    return [np.array([value]) for value in values]


def _scale_faults(robot: Robot, rows: TorqueRows, model_torque: Array) -> Iterator[Fault]:
    """Yield a wrong unit or sign of the effort: on all joints alike, on each, and on one."""
    count = len(robot.joints)
    model_nm = moving_rms(model_torque, rows.moving)
    ratios = (moving_rms(rows.torque, rows.moving) + 1e-9) / (
        model_nm + 1e-3 * model_nm.max() + 1e-9
    )
    heaviest = int(np.argmax(model_nm))
    ratio = ratios[heaviest]

    def spread(gains: Array) -> Array:
        return 0.5 * np.abs(gains)

    yield Fault(
        kind="scale",
        undo=lambda gain: replace(rows, gain=np.full(count, gain[0])),
        describe=lambda gain: wrong_scale(robot, dict.fromkeys(range(count), gain[0]), heaviest),
        severity=lambda gain: _gain_severity(gain[0], USUAL_GAIN),
        starts=_sizes(1.0, -1.0, ratio, -ratio),
        spread=spread,
    )
    yield Fault(
        kind="scale",
        undo=lambda gains: replace(rows, gain=gains),
        describe=lambda gains: wrong_scale(robot, dict(enumerate(gains)), heaviest),
        severity=lambda gains: _gain_severity(gains[heaviest], USUAL_GAIN_OF_ONE_JOINT),
        starts=[np.full(count, start) for start in (1.0, ratio, -ratio)],
        spread=spread,
    )
    for joint in range(count):
        yield Fault(
            kind="scale",
            undo=partial(_with_gain, rows, joint),
            describe=partial(_wrong_scale_of_one, robot, joint),
            severity=lambda gain: _gain_severity(gain[0], USUAL_GAIN_OF_ONE_JOINT),
            starts=_sizes(1.0, -1.0, ratios[joint]),
            spread=spread,
        )


def _with_gain(rows: TorqueRows, joint: int, gain: Array) -> TorqueRows:
    gains = rows.gain.copy()
    gains[joint] = gain[0]
    return replace(rows, gain=gains)


def _gain_severity(gain: float, usual: float) -> float:
    if gain <= 0:
        return _GROSS
    return float(abs(np.log(gain)) / np.log(usual))


def _wrong_scale_of_one(robot: Robot, joint: int, gain: Array) -> str:
    return wrong_scale(robot, {joint: gain[0]}, joint)


def wrong_scale(robot: Robot, gains: dict[int, float], clearest: int) -> str:
    """Describe the gains of some joints' effort, by the joint that shows them most clearly."""
    scales = np.broadcast_to(effort_scale(robot), len(robot.joints))
    likely = [f"{robot.joints[joint]} {scales[joint] / gain:.3g}" for joint, gain in gains.items()]
    gain = gains[clearest]
    return (
        f"the effort of {robot.joints[clearest]} is {gain:.3g} times the model's torque: "
        f"{_likely_unit(gain)}. The likely scale to N m is: {', '.join(likely)}. "
        "State it as 'effort.scale'"
    )


def _likely_unit(gain: float) -> str:
    if 0.4 < abs(gain) < 2.5:
        return (
            "it has the wrong sign"
            if gain < 0
            else "its scale is off, or the log is of another arm"
        )
    if 5e-4 < gain < 2e-3:
        return "the URDF's masses may be in grams"
    unit = "amperes" if abs(gain) < 1 else "counts or milliamperes"
    if gain < 0:
        return f"it may be in {unit}, with the wrong sign"
    return f"it may be in {unit}"


def _gravity_faults(robot: Robot, rows: TorqueRows) -> Iterator[Fault]:
    """Yield effort that lacks gravity or has it twice, and a base that is not level."""
    if not rows.gravity.any():
        return
    yield from _weight_faults(rows, "")
    scale = effort_scale(robot) * np.ones(len(robot.joints))
    if rms(np.log(np.abs(scale))) > 1:
        yield from _weight_faults(replace(rows, gain=scale), ", and it seems to be in N m already")
    effort = robot.profile.effort
    if effort is not None and not effort.includes_gravity:
        yield Fault(
            kind="gravity",
            undo=lambda _: replace(rows, gravity=2 * rows.gravity),
            describe=lambda _: (
                "the effort holds the arm's weight already; state 'effort.includes_gravity: true'"
            ),
        )


def _weight_faults(rows: TorqueRows, remark: str) -> Iterator[Fault]:
    strength = float(np.linalg.norm(rows.gravity))
    yield Fault(
        kind="gravity",
        undo=lambda _: replace(rows, gravity=np.zeros(3)),
        describe=lambda _: (
            f"the effort shows none of the arm's weight{remark}. If the driver leaves out "
            "gravity, state 'effort.includes_gravity: false'"
        ),
    )
    yield Fault(
        kind="mount",
        undo=lambda down: replace(rows, gravity=_of_length(down, strength)),
        describe=lambda down: _tilted(rows.gravity, _of_length(down, strength)),
        severity=lambda down: _angle_between(rows.gravity, down) / USUAL_TILT_RAD,
        starts=[strength * axis for axis in (*np.eye(3), *-np.eye(3))] + [rows.gravity],
        spread=_constant(0.3 * strength),
    )


def _of_length(vector: Array, length: float) -> Array:
    return vector * length / np.linalg.norm(vector)


def _angle_between(first: Array, second: Array) -> float:
    return float(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second))


def _tilted(stated: Array, found: Array) -> str:
    degrees = np.degrees(_angle_between(stated, found))
    mount = "hang from a ceiling" if degrees > 165 else f"be tilted by {degrees:.0f} degrees"
    vector = ", ".join(f"{round(value, 2) + 0.0:g}" for value in found)
    return f"the arm's mount seems to {mount}; state 'gravity: [{vector}]' in the profile"


def _timing_faults(all_rows: TorqueRows, rows: TorqueRows) -> Iterator[Fault]:
    """Yield effort that is late or early, and a clock that runs at the wrong rate."""
    motion = rows.motion

    def on_time(delay_s: Array) -> TorqueRows:
        whole = all_rows.motion
        time = motion.time - delay_s[0]
        signals = (whole.position, whole.velocity, whole.acceleration)
        earlier = Motion(time, *(resample(time, whole.time, signal) for signal in signals))
        slip = resample(time, whole.time, all_rows.slip.reshape(len(all_rows), -1))
        return replace(rows, motion=earlier, slip=slip.reshape(rows.slip.shape))

    def describe_delay(delay_s: Array) -> str:
        when = "late" if delay_s[0] > 0 else "early"
        return (
            f"the effort is {1e3 * abs(delay_s[0]):.0f} ms {when}, a delay against the positions. "
            "Record both in the same message, without a filter"
        )

    def at_rate(rate: Array) -> TorqueRows:
        velocity = motion.velocity * rate[0]
        acceleration = motion.acceleration * rate[0] ** 2
        return replace(rows, motion=replace(motion, velocity=velocity, acceleration=acceleration))

    yield Fault(
        kind="delay",
        undo=on_time,
        describe=describe_delay,
        severity=lambda delay_s: abs(delay_s[0]) / USUAL_DELAY_S,
        starts=_sizes(*_DELAYS_S),
        spread=_constant(0.1),
    )
    yield Fault(
        kind="clock",
        undo=at_rate,
        describe=lambda rate: (
            f"the torque fits a motion {rate[0]:.2f} times as fast; check the log's clock"
        ),
        severity=lambda _: 0.0,  # Beside the URDF alone, it looks like other inertias.
        starts=_sizes(1.0),
        spread=_constant(0.2),
    )


def _bias_of_every_joint(rows: TorqueRows) -> Fault:
    def describe(bias: Array) -> str:
        sizes = ", ".join(f"{size:.2g}" for size in bias)
        return f"the joints' efforts have offsets of {sizes} N m; check the sensors' zeros"

    return Fault(
        kind="bias",
        undo=lambda bias: replace(rows, torque=rows.torque - bias),
        describe=describe,
        severity=lambda _: 0.0,  # The model has a term for it, so only a change is suspect.
        starts=[np.zeros(len(rows.gain))],
        spread=lambda _: 0.3 * rms(rows.torque, 0) + 1e-9,
    )


def _joint_faults(robot: Robot, rows: TorqueRows, joint: int) -> Iterator[Fault]:
    """Yield a wrong zero, a reversed direction and a biased effort of one joint."""
    name = robot.joints[joint]
    motion = rows.motion
    unit = np.eye(len(robot.joints))[joint]

    def describe_zero(offset: Array) -> str:
        size = f"{offset[0]:.2f} rad ({np.degrees(offset[0]):.0f} degrees)"
        return f"the zero of {name} seems {size} off; correct the offset in the log or the URDF"

    def with_zero(offset: Array) -> TorqueRows:
        position = motion.position - offset[0] * unit
        return replace(rows, motion=replace(motion, position=position))

    yield Fault(
        kind="zero",
        undo=with_zero,
        describe=describe_zero,
        severity=lambda offset: abs(offset[0]) / USUAL_ZERO_RAD,
        starts=_sizes(*_ZEROS_RAD),
        spread=_constant(0.4),
    )
    mirror = np.diag(1 - 2 * unit)
    yield Fault(
        kind="direction",
        undo=lambda _: replace(_remapped(rows, mirror), torque=rows.torque @ mirror),
        describe=lambda _: f"{name} seems to turn the other way than the URDF's axis does",
    )
    yield Fault(
        kind="direction",
        undo=lambda _: _remapped(rows, mirror),
        describe=lambda _: f"the position of {name} seems to have the wrong sign",
    )
    yield Fault(
        kind="bias",
        undo=lambda bias: replace(rows, torque=rows.torque - bias[0] * unit),
        describe=lambda bias: (
            f"the effort of {name} has an offset of {bias[0]:.3g} N m; check the sensor's zero"
        ),
        severity=lambda _: 0.0,  # The model has a term for it, so only a change is suspect.
        starts=_sizes(0.0),
        spread=_constant(0.3 * float(rms(rows.torque[:, joint]))),
    )


def _swap_faults(robot: Robot, rows: TorqueRows, pair: tuple[int, int]) -> Iterator[Fault]:
    """Yield two joints that have changed places, in every signal or in the effort alone."""
    order = np.arange(len(robot.joints))
    order[list(pair)] = pair[::-1]
    swap = np.eye(len(order))[order]
    names = " and ".join(robot.joints[joint] for joint in pair)
    scale = effort_scale(robot)
    torque = (rows.torque / scale) @ swap * scale
    yield Fault(
        kind="swap",
        undo=lambda _: replace(_remapped(rows, swap), torque=torque),
        describe=lambda _: f"{names} seem to be swapped; check the order of the joints' names",
    )
    yield Fault(
        kind="swap",
        undo=lambda _: replace(rows, torque=torque, moving=rows.moving[:, order]),
        describe=lambda _: f"the efforts of {names} seem to be swapped; check the columns",
    )


def _remapped(rows: TorqueRows, matrix: Array) -> TorqueRows:
    """Return the rows with their motion through a matrix that swaps or reverses joints."""
    motion = rows.motion
    signals = (motion.position, motion.velocity, motion.acceleration)
    return replace(
        rows,
        motion=Motion(motion.time, *(signal @ matrix for signal in signals)),
        slip=np.einsum("rnw,nm->rmw", rows.slip, matrix),
        moving=rows.moving @ np.abs(matrix) > 0,
    )
