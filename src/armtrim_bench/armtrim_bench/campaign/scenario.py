"""Draws an arm, a motion and up to three faults from a seed."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from armtrim.arrays import Array
from armtrim.estimation.priors import rated_payload
from armtrim.reference.trajectory import PEAK_ACCELERATION, PEAK_SPEED, Trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_sim.faults import FROZEN, HINDERED, KINDS, PLAINLY_BROKEN, UR_PROGRAM, Injection

# The other built-in profiles differ from these in names and rates only.
ARMS = (
    "ur5e",
    "ur10e",
    "ur5e_torque",
    "ur5e_effort",
    "ur5e_reference",
    "fr3",
    "gen3",
    "open_manipulator_x",
    "so101",
)
# For each kind of motion: its chance, and the ranges of the leading joint's span and peak speed.
_MOTIONS = {
    "fast": (0.5, (1.0, 1.6), (0.8, 1.5)),
    "slow": (0.25, (0.2, 0.3), (0.1, 0.2)),
    "small": (0.15, (0.04, 0.1), (0.08, 0.2)),
    "none": (0.1, (0.0, 0.0), (1.0, 1.0)),
}
_CHANCE_OF_FAULT_COUNT = (0.04, 0.56, 0.25, 0.15)
_CHANCE_OF_FAULT_BEFORE_MOTION = 0.1
_CHANCE_THAT_SENSOR_RECOVERS = 0.3
_CHANCE_OF_PRACTICE = 0.2
_CHANCE_OF_STREAM = 0.25  # this and the next are of the runs without practice
_CHANCE_OF_PART = 0.2
_PART = (0.2, 0.6)  # of the rated payload
_PRACTISED_MOVE = (1.0, 1.2)  # its span and peak speed
_FIRST_ONSET = (0.2, 0.55)  # as a fraction of the motion, which then has over 40 % of its speed
_LATER_ONSET_S = 0.6  # the other faults come within this time of the first
_DURATION_S = (0.15, 1.6)
_WAIT_S = 0.4  # before a motion that starts after the first fault
_LIMIT_MARGIN_RAD = 0.25
_LIMIT_FRACTION = 0.7  # of a joint's velocity and deceleration limits


@dataclass(frozen=True)
class TimedFault:
    """A fault that lasts from `start_s` to `end_s`, which is infinite if it never ends."""

    injection: Injection
    start_s: float
    end_s: float = math.inf

    @property
    def kind(self) -> str:
        """The fault's name."""
        return self.injection.kind


@dataclass(frozen=True, eq=False)
class Scenario:
    """One run of the campaign. Its time zero finds the arm enabled, and at rest at home.

    Attributes:
        arm: The name of a built-in profile.
        motion: The motion that armtrim is asked for.
        faults: The faults, in the order of their onsets.
        streamed: Whether the motion comes as a stream of set-points.
        part_kg: The mass of a part that is gripped, and stated, at time zero.
        practised: Whether the arm has been learning online, on this very motion.
    """

    arm: str
    motion: Trajectory
    faults: tuple[TimedFault, ...]
    streamed: bool = False
    part_kg: float = 0.0
    practised: bool = False

    @property
    def hindered_unseen(self) -> bool:
        """Whether the arm is blocked or moved by hand while its positions are missing or false.

        No controller can then know that its last command is no longer where the arm is.
        """
        blind = [fault for fault in self.faults if fault.kind in (*FROZEN, *PLAINLY_BROKEN)]
        hindered = [fault for fault in self.faults if fault.kind in HINDERED]
        return any(a.start_s < b.end_s and b.start_s < a.end_s for a in blind for b in hindered)

    def __str__(self) -> str:
        span = np.abs(np.diff(self.motion.knots.position, axis=0)).max()
        parts = [
            f"{self.arm} moves {span:.2f} rad"
            f" from {self.motion.start_s:.2f} to {self.motion.end_s:.2f} s"
        ]
        if self.streamed:
            parts.append("as a stream")
        if self.part_kg:
            parts.append(f"with a part of {self.part_kg:.2f} kg")
        if self.practised:
            parts.append("after practice")
        for fault in self.faults:
            until = "on" if fault.end_s == math.inf else f"to {fault.end_s:.2f} s"
            joint = fault.injection.joint
            parts.append(f"{fault.kind} (joint {joint}) from {fault.start_s:.2f} s {until}")
        return "; ".join(parts)


@cache
def robot_named(arm: str) -> Robot:
    """Return a built-in arm, which is loaded only once."""
    return load_robot(arm)


def draw(seed: int, may_practise: bool = True) -> Scenario:
    """Return the scenario of a seed. Practice takes each process a while, once for each arm."""
    random = np.random.default_rng(seed)
    arm = ARMS[random.integers(len(ARMS))]
    robot = robot_named(arm)
    motion = _draw_motion(robot, random)
    variety = np.random.default_rng([seed, 1])
    practised = variety.random() < _CHANCE_OF_PRACTICE and may_practise
    if practised:
        motion = practised_move(robot)
    if random.random() < _CHANCE_OF_FAULT_BEFORE_MOTION:
        motion = motion.shifted(_WAIT_S)
        first_s = random.uniform(0.0, _WAIT_S)
    else:
        first_s = motion.end_s * random.uniform(*_FIRST_ONSET)

    has_program = robot.profile.simulator == "ur"
    kinds = [kind for kind in KINDS if has_program or kind not in UR_PROGRAM]
    count = random.choice(len(_CHANCE_OF_FAULT_COUNT), p=_CHANCE_OF_FAULT_COUNT)
    faults: list[TimedFault] = []
    for kind in random.choice(kinds, count, replace=False).tolist():
        start_s = first_s + random.uniform(0.0, _LATER_ONSET_S) if faults else first_s
        faults.append(_draw_fault(kind, start_s, robot, random))
    scenario = Scenario(arm, motion, tuple(sorted(faults, key=lambda fault: fault.start_s)))
    if practised:
        return replace(scenario, practised=True)
    if variety.random() < _CHANCE_OF_PART:
        scenario = replace(scenario, part_kg=variety.uniform(*_PART) * rated_payload(robot)[0])
    return replace(scenario, streamed=variety.random() < _CHANCE_OF_STREAM)


def practised_move(robot: Robot) -> Trajectory:
    """Return the one move that an arm repeats while it learns."""
    span_rad, peak_speed = _PRACTISED_MOVE
    lower = robot.limits.lower + _LIMIT_MARGIN_RAD
    upper = robot.limits.upper - _LIMIT_MARGIN_RAD
    signs = np.resize([1.0, -0.6], len(robot.joints))
    goal = np.clip(robot.home + span_rad * signs, lower, upper)
    return move_from_home(robot, goal - robot.home, peak_speed)


def move_from_home(robot: Robot, travel: Array, peak_speed: float) -> Trajectory:
    """Return a move by `travel` from time zero, which is slower if the arm's limits demand it."""
    limits = robot.limits
    distance = np.abs(travel)
    speed = np.minimum(peak_speed, _LIMIT_FRACTION * limits.velocity)
    for_speed_s = PEAK_SPEED * distance / speed
    for_braking_s = np.sqrt(PEAK_ACCELERATION * distance / (_LIMIT_FRACTION * limits.deceleration))
    duration_s = max(for_speed_s.max(), for_braking_s.max(), _WAIT_S)
    positions = np.array([robot.home, robot.home + travel])
    return Trajectory.through(np.array([0.0, duration_s]), positions)


def _draw_motion(robot: Robot, random: np.random.Generator) -> Trajectory:
    """Return a move in which every joint takes part, so that a fault of any joint matters."""
    choices = list(_MOTIONS.values())
    chosen = random.choice(len(choices), p=[chance for chance, _, _ in choices])
    _, spans, speeds = choices[chosen]
    joints = len(robot.joints)
    shares = random.uniform(0.4, 1.0, joints)
    signs = random.choice([-1.0, 1.0], joints)
    travel = random.uniform(*spans) * signs * shares / shares.max()
    lower = robot.limits.lower + _LIMIT_MARGIN_RAD
    upper = robot.limits.upper - _LIMIT_MARGIN_RAD
    goal = np.clip(robot.home + travel, lower, upper)
    return move_from_home(robot, goal - robot.home, random.uniform(*speeds))


def _draw_fault(kind: str, start_s: float, robot: Robot, random: np.random.Generator) -> TimedFault:
    injection = Injection(
        kind,
        joint=int(random.integers(len(robot.joints))),
        freezes_effort=bool(random.integers(2)),
        zeroes_velocity=bool(random.integers(2)),
    )
    if kind in (*HINDERED, *UR_PROGRAM) or random.random() < _CHANCE_THAT_SENSOR_RECOVERS:
        return TimedFault(injection, start_s, start_s + random.uniform(*_DURATION_S))
    return TimedFault(injection, start_s)
