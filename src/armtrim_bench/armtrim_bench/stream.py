"""Compares following a stream with sending its set-points straight on, and carries a known part."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, resample, rms
from armtrim.errors import ArmtrimError
from armtrim.limits import wrapped
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.version import Version, new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim.timing import TOLERANCE_S
from armtrim_bench.learn.real import identified, recordings
from armtrim_cli.console import note
from armtrim_learn.identification.workflow import identify_arm
from armtrim_sim.arm import PAYLOAD_REACH_M, SimulatedArms
from armtrim_sim.controllers import ForwardController, controller_for
from armtrim_sim.rollout import Arms, Rollout, joint_errors

POSITION_ARMS = ("so101", "open_manipulator_x", "ur5e", "ur10e", "gen3")
TELEOPERATION = "so101_lerobot"
PERIOD_S = 1 / 30
RECORDED_S = 30.0
SCORED_S = 10.0
SETTLE_S = 1.0
CHUNK_S = 1.0
JITTER_S = 0.02
LOSS = 0.05
PART_KG = 2.0
PAYLOAD_ARMS = ("ur5e_reference", "ur5e")
_MOVE_RAD = (0.8, 0.3, -0.4, 0.3, 0.4, 0.6)
METHOD = (
    "Simulated. Each ratio is the RMS joint error with the set-points sent straight to the servos, "
    "over that through armtrim. Errors count from the motion that the set-points were taken from. "
    "Roughness is the RMS second difference of the joints' positions at 30 Hz, through armtrim "
    f"over straight. Teleoperation is the test split of {TELEOPERATION}, on servos that were "
    f"fitted to it, with a model from the training split and the profile so101's limits. "
    f"Smooth motion is {SCORED_S:g} s of "
    f"random moves at 30 Hz, with a model from {RECORDED_S:g} s of others. A bad link delays each "
    f"message by up to {1e3 * JITTER_S:g} ms and loses {LOSS:.0%}. An unstamped message counts "
    "from when it arrives. The last ratios are the error of a pick-and-place cycle with a stated "
    f"{PART_KG:g} kg part over that of an empty one, with `on_collision: hold`."
)


class Message(NamedTuple):
    """Set-points at `time`, (T,), which reach the arm at `arrival_s`."""

    arrival_s: float
    time: Array
    position: Array


class Score(NamedTuple):
    """An RMS joint error, and the RMS second difference of the positions, both in rad."""

    error: float
    roughness: float


def measure() -> dict:
    """Return what armtrim gains on recorded teleoperation, and on smooth motion."""
    note("Recorded teleoperation ...")
    scores = teleoperation_scores()
    for name in POSITION_ARMS:
        note(f"{name} ...")
        robot = load_robot(name)
        for case, pair in smooth_scores(robot, simulated_model(robot)).items():
            scores[f"{name}, {case}"] = pair
    table = [["Stream", "Straight, mrad", "armtrim, mrad", "Roughness"]]
    ratios = {}
    details = {}
    for case, (straight, ours) in scores.items():
        ratios[case] = straight.error / ours.error
        details[case] = {"straight": straight._asdict(), "armtrim": ours._asdict()}
        figures = (1e3 * straight.error, 1e3 * ours.error, ours.roughness / straight.roughness)
        table.append([case, *(f"{figure:.3g}" for figure in figures)])
    for name in PAYLOAD_ARMS:
        note(f"{name}, with a part ...")
        ratios[f"{name}, with a stated part over empty"] = payload_ratio(name)
    return {"ratios": ratios, "method": METHOD, "rms_rad": details, "tables": [table]}


def teleoperation_scores() -> dict[str, tuple[Score, Score]]:
    """Return the scores straight and through armtrim, for single set-points and for chunks."""
    robot, train = recordings(TELEOPERATION, "train")
    _, test = recordings(TELEOPERATION, "test")
    # The recording's own profile never commanded an arm, so it takes the built-in SO-101's limits.
    limits = load_robot("so101").profile.limits
    robot = replace(robot, profile=robot.profile.model_copy(update={"limits": limits}))
    return recorded_scores(robot, identified(robot, train), identified(robot, test), test[0])


def recorded_scores(
    robot: Robot, model: Version, arm: Version, log: Log
) -> dict[str, tuple[Score, Score]]:
    """Return the scores of a log's set-points, under `model`, on a twin of the version `arm`."""
    from armtrim_learn.twin.arms import Twins
    from armtrim_learn.twin.plant import identified_plant

    assert log.target is not None
    assert arm.twin is not None
    # Its network would be asked about commands that are unlike those of the logs.
    plant = identified_plant(robot, arm.physics, replace(arm.twin, network=None))
    target = np.clip(log.target, robot.limits.lower, robot.limits.upper)
    robot = replace(robot, home=target[0])
    time = SETTLE_S + PERIOD_S * np.arange(len(target))

    def score(version: Version | None, messages: list[Message]) -> Score:
        loop = None if version is None else Loop(robot, version)
        run = streamed(robot, loop, Twins(robot, plant), messages, float(time[-1]))
        return _score(*run, lambda at: resample(at, time, target))

    straight = score(None, single_points(time, target))
    return {
        "teleoperation": (straight, score(model, single_points(time, target))),
        "teleoperation in chunks": (straight, score(model, chunks(time, target))),
    }


def simulated_model(robot: Robot) -> Version:
    """Return a model of a built-in arm, from random moves under its stock controller."""
    moves = random_trajectory(robot, np.random.default_rng(0), RECORDED_S)
    log = Rollout(robot, None, SimulatedArms(robot)).run(moves)
    return new_version(robot, identify_arm(robot, [log]).physics, "simulated", "bench")


def smooth_scores(robot: Robot, model: Version, seed: int = 2) -> dict[str, tuple[Score, Score]]:
    """Return the scores straight and through armtrim, on a good link and on a bad one."""
    random = np.random.default_rng(seed)
    motion = random_trajectory(robot, random, SCORED_S).shifted(SETTLE_S)
    points = motion.evenly(PERIOD_S)
    punctual = single_points(points.time, points.position)
    delayed = over_a_bad_link(punctual, random)
    unstamped = [message._replace(time=np.array([message.arrival_s])) for message in delayed]

    def score(loop: Loop | None, messages: list[Message]) -> Score:
        run = streamed(robot, loop, SimulatedArms(robot), messages, motion.end_s)
        return _score(*run, lambda at: motion.sample(at).position)

    straight_when_delayed = score(None, delayed)
    return {
        "smooth": (score(None, punctual), score(Loop(robot, model), punctual)),
        "bad link": (straight_when_delayed, score(Loop(robot, model), delayed)),
        "bad link, unstamped": (straight_when_delayed, score(Loop(robot, model), unstamped)),
    }


class PickAndPlace:
    """A simulated six-joint arm that takes a part to a second pose, and comes back without it."""

    def __init__(self, robot: Robot, loop: Loop) -> None:
        self.loop = loop
        self._robot = robot
        self._arm = SimulatedArms(robot)
        self._empty = self._arm.parameters
        self._rollout = Rollout(robot, loop, self._arm)

    def hold(self, true_kg: float, stated_kg: float) -> None:
        """Have a part in the gripper from now on, and tell the loop its mass."""
        self._arm.become(replace(self._empty, payload_kg=self._empty.payload_kg + true_kg))
        self.loop.set_payload(stated_kg, PAYLOAD_REACH_M * self._robot.bodies[-1].axis)

    def there_and_back(self) -> None:
        """Make both moves with whatever is in the gripper."""
        self._move(away=True)
        self._move(away=False)

    def cycle(self, true_kg: float, stated_kg: float) -> float:
        """Run a cycle, and return its RMS joint error in rad."""
        self.hold(true_kg, stated_kg)
        there = self._move(away=True)
        self.hold(0.0, 0.0)
        return float(rms(np.vstack([there, self._move(away=False)])))

    def _move(self, away: bool) -> Array:
        home = self._robot.home
        start, end = (home, home + _MOVE_RAD) if away else (home + _MOVE_RAD, home)
        poses = np.array([start, start, end, end])
        move = Trajectory.through(np.array([0.0, 0.2, 1.9, 2.1]), poses)
        return joint_errors(self._rollout.run(move))


def stopping_at_collisions(robot: Robot) -> Robot:
    """Return the same arm with `safety.on_collision: hold`."""
    safety = robot.drive.safety.model_copy(update={"on_collision": "hold"})
    return replace(robot, profile=robot.profile.model_copy(update={"safety": safety}))


def payload_ratio(name: str) -> float:
    """Return the error of a cycle with a stated part over that of an empty cycle."""
    robot = load_robot(name)
    model = "ur5e" if name == "ur5e_reference" else simulated_model(robot)
    cell = PickAndPlace(robot, Loop(stopping_at_collisions(robot), model))
    cell.cycle(0.0, 0.0)
    empty = cell.cycle(0.0, 0.0)
    return cell.cycle(PART_KG, PART_KG) / empty


def single_points(time: Array, position: Array) -> list[Message]:
    """Return a message for each set-point, which arrives when that is due."""
    return [Message(at, np.array([at]), row[None]) for at, row in zip(time, position, strict=True)]


def chunks(time: Array, position: Array) -> list[Message]:
    """Return messages with the next CHUNK_S of the set-points, each overlapping half the last."""
    size = round(CHUNK_S / PERIOD_S)
    parts = [slice(first, first + size) for first in range(0, len(time), size // 2)]
    return [Message(time[part][0], time[part], position[part]) for part in parts]


def over_a_bad_link(messages: list[Message], random: np.random.Generator) -> list[Message]:
    """Return the messages that are not lost, each with a random delay."""
    return [
        message._replace(arrival_s=message.arrival_s + random.uniform(0.0, JITTER_S))
        for message in messages
        if random.random() >= LOSS
    ]


def streamed(
    robot: Robot, loop: Loop | None, arm: Arms, messages: list[Message], end_s: float
) -> tuple[Array, Array]:
    """Return the times and the positions of an arm that is sent messages from time zero on.

    Without a loop, the servos get the latest set-point as it is. A step is spread over several
    cycles only where the simulated driver would ignore it otherwise.

    Raises:
        ArmtrimError: If the loop faults.
    """
    time = arm.period_s * np.arange(round(end_s / arm.period_s) + 1)
    positions = np.empty((len(time), len(robot.joints)))
    waiting = deque(messages)
    controller = controller_for(robot)
    max_step = 0.99 * arm.parameters.max_step_rad if isinstance(arm, SimulatedArms) else np.inf
    latest = robot.home
    command: Array = robot.home
    for index, now in enumerate(time.tolist()):
        while waiting and waiting[0].arrival_s <= now + TOLERANCE_S:
            message = waiting.popleft()
            latest = message.position[0]
            if loop is not None:
                loop.stream(message.time, message.position)
        reading = arm.read()
        position = reading.position[0]
        velocity = reading.velocity[0]
        positions[index] = position
        if loop is None:
            command = command + np.clip(latest - command, -max_step, max_step)
            arm.advance(command[None], "position")
            continue
        command = loop.step(now, position, velocity, reading.effort[0])
        if loop.fault:
            raise ArmtrimError(f"the simulated arm stopped at {now:.2f} s: {loop.fault}")
        if isinstance(controller, ForwardController):
            controller.receive(command, now)
        else:
            short_trajectory = loop.controller.stream()
            if short_trajectory:
                controller.receive(short_trajectory, now)
        to_hardware = controller.update(now, arm.period_s, position, velocity)
        assert to_hardware is not None
        arm.advance(to_hardware[None], robot.drive.interface)
    return time, positions


def _score(time: Array, position: Array, wanted: Callable[[Array], Array]) -> Score:
    scored = time >= SETTLE_S
    error = wrapped(wanted(time[scored]) - position[scored])
    even = resample(np.arange(SETTLE_S, time[-1], PERIOD_S), time, np.unwrap(position, axis=0))
    return Score(float(rms(error)), float(rms(np.diff(even, 2, axis=0))))
