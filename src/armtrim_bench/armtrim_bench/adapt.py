"""Measures online learning on the simulated reference arm, under `Loop(adapt=True)`."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from armtrim.arrays import rms
from armtrim.errors import require_extra
from armtrim.estimation.priors import FRICTION
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.friction import BACKLASH
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.registry.store import load_version
from armtrim.robot.load import load_robot
from armtrim_cli.console import note

SCORED_S = 16.0
PRACTICE_S = 44.0
WARM_UP_S = 20.0
MONTHS = 6
DAYS_IN_MONTH = 30  # Each day is one second of motion.
ROUNDS = 100
ROUND_S = 2.0
LIGHT_KG = 0.5
HEAVY_KG = 1.2
PICK_UP_AT = 0.2  # The fraction of the scored motion after which the payload changes.
RECOVERY_S = 3.0
METHOD = (
    "Simulated reference arm with the shipped model. Errors are RMS joint errors on one motion of "
    f"{SCORED_S:g} s, and practice is on others. Sudden wear (friction +60 %, backlash x3): "
    f"frozen over adapted, after {PRACTICE_S:g} s, and adapted over a model that is told the true "
    f"factors. The same wear over {MONTHS} months, a second of "
    f"motion to a day: the worst month over the first day. Payload {LIGHT_KG} to {HEAVY_KG} kg in "
    f"mid-move: the error from {RECOVERY_S:g} to {2 * RECOVERY_S:g} s later, over that of the same "
    "part of the motion before. "
    f"{ROUNDS} rounds of the trainer, {ROUND_S:g} s apart, on an unchanged arm: the last error and "
    "chatter over the first. The slowest round is in seconds of processor time."
)


def measure() -> dict:
    """Run the five experiments, and return their ratios and details."""
    require_extra("sim", "mujoco")
    note("Sudden wear ...")
    wear = sudden_wear()
    note("Known wear ...")
    known = known_wear()
    note("Ageing ...")
    months = ageing()
    note("A new payload ...")
    payload = new_payload()
    note("Many training rounds ...")
    rounds = many_rounds()
    ratios = {
        "wear_frozen_over_adapted": wear["frozen_rad"] / wear["adapted_rad"],
        "wear_adapted_over_known": wear["adapted_rad"] / known["known_rad"],
        "months_adapted_over_first_day": max(months["adapted_rad"]) / months["adapted_rad"][0],
        "months_frozen_over_first_day": max(months["frozen_rad"]) / months["frozen_rad"][0],
        "payload_after_over_before": payload["after_rad"] / payload["before_rad"],
        "rounds_error_last_over_first": rounds["error_rad"][1] / rounds["error_rad"][0],
        "rounds_chatter_last_over_first": rounds["chatter"][1] / rounds["chatter"][0],
        "slowest_round_s": rounds["slowest_s"],
    }
    return {
        "ratios": ratios,
        "method": METHOD,
        "sudden_wear": wear,
        "known_wear": known,
        "ageing": months,
        "new_payload": payload,
        "many_rounds": rounds,
    }


class _Testbed:
    """The simulated reference arm, under a loop that starts from the shipped model.

    Args:
        adapt: Whether the loop learns online.
        payload_kg: The arm's payload, in place of its usual one.
        knows_wear: Whether the model's friction and backlash are scaled to those of the worn arm.
    """

    def __init__(
        self, adapt: bool, payload_kg: float | None = None, knows_wear: bool = False
    ) -> None:
        from armtrim_sim.arm import SimulatedArms
        from armtrim_sim.parameters import reference_parameters
        from armtrim_sim.rollout import Rollout

        robot = load_robot("ur5e_reference")
        unworn = reference_parameters(robot)
        if payload_kg is not None:
            unworn = replace(unworn, payload_kg=payload_kg)
        version = load_version(robot, "ur5e")
        if knows_wear:
            worn = unworn.worn()
            coefficients = version.physics.actuators.coefficients
            coefficients[:, FRICTION] *= np.reshape(worn.coulomb / unworn.coulomb, (-1, 1))
            coefficients[:, BACKLASH] *= worn.backlash_rad / unworn.backlash_rad

        self.unworn = unworn
        self.loop = Loop(robot, version, adapt=adapt)
        self.arm = SimulatedArms(robot, unworn)
        self.rollout = Rollout(robot, self.loop, self.arm)
        self.scored_motion = random_trajectory(robot, np.random.default_rng([0, 5]), SCORED_S)
        self._robot = robot
        self._random = np.random.default_rng([0, 6])

    def practice_motion(self, duration_s: float) -> Trajectory:
        """Draw a new random trajectory."""
        return random_trajectory(self._robot, self._random, duration_s)

    def practise(self, duration_s: float) -> None:
        """Follow a new random trajectory."""
        self.rollout.run(self.practice_motion(duration_s))

    def score(self) -> float:
        """Follow the scored motion, and return the RMS joint error in radians."""
        return _rms_error(self.rollout.run(self.scored_motion))


def _rms_error(log: Log) -> float:
    assert log.target is not None
    return float(rms(log.target - log.position))


def sudden_wear() -> dict:
    """Wear the arm out at once, and compare a frozen model with one that adapts."""
    frozen = _Testbed(adapt=False)
    adapted = _Testbed(adapt=True)
    for testbed in (frozen, adapted):
        testbed.practise(ROUND_S)
        testbed.arm.set_worn(True)
    adapted.practise(PRACTICE_S)
    return {
        "frozen_rad": frozen.score(),
        "adapted_rad": adapted.score(),
        "notices": adapted.loop.notices,
    }


def known_wear() -> dict:
    """Measure the error that is left on the worn arm when the model is told the true wear."""
    testbed = _Testbed(adapt=False, knows_wear=True)
    testbed.arm.set_worn(True)
    testbed.practise(ROUND_S)
    return {"known_rad": testbed.score()}


def ageing() -> dict:
    """Wear the arm in small steps while it practises, and score it at the end of each month."""
    frozen = _Testbed(adapt=False)
    adapted = _Testbed(adapt=True)

    def age(month: int, fraction_of_month: float) -> None:
        wear = max(month - 1 + fraction_of_month, 0.0) / MONTHS
        for testbed in (frozen, adapted):
            testbed.arm.become(testbed.unworn.worn(wear))

    frozen_rad = []
    adapted_rad = []
    for month in range(MONTHS + 1):
        practice = adapted.practice_motion(DAYS_IN_MONTH - SCORED_S)
        adapted.rollout.run(practice, partial(age, month))
        age(month, 1.0)
        frozen.practise(ROUND_S)
        frozen_rad.append(frozen.score())
        adapted_rad.append(adapted.score())
    return {"frozen_rad": frozen_rad, "adapted_rad": adapted_rad, "notices": adapted.loop.notices}


def new_payload() -> dict:
    """Make the payload heavier in mid-move, and compare the error soon after with that before."""
    testbed = _Testbed(adapt=True, payload_kg=LIGHT_KG)
    testbed.practise(WARM_UP_S)
    before = testbed.rollout.run(testbed.scored_motion)
    changed_at_s: float | None = None

    def pick_up(done: float) -> None:
        nonlocal changed_at_s
        if done >= PICK_UP_AT and changed_at_s is None:
            testbed.arm.become(replace(testbed.unworn, payload_kg=HEAVY_KG))
            changed_at_s = done * SCORED_S

    after = testbed.rollout.run(testbed.scored_motion, pick_up)
    assert changed_at_s is not None
    first_row = round((changed_at_s + RECOVERY_S) / after.step_s)
    stop_row = round((changed_at_s + 2 * RECOVERY_S) / after.step_s)
    rows = slice(first_row, stop_row)
    return {
        "before_rad": _rms_error(before.part(rows)),
        "after_rad": _rms_error(after.part(rows)),
        "notices": testbed.loop.notices,
    }


def many_rounds() -> dict:
    """Train many times on an unchanged arm, to see whether the policy drifts or chatters.

    Every candidate that passes goes live at once, with no canary trial and no rollback to save it.
    """
    from armtrim_sim.rollout import chatter

    testbed = _Testbed(adapt=True)
    learning = testbed.loop.learning
    assert learning is not None
    # The wait after this rollback never ends, so the loop promotes nothing by itself.
    learning.canary.rolled_back(np.inf)
    testbed.practise(WARM_UP_S)
    first = testbed.rollout.run(testbed.scored_motion)

    slowest_s = 0.0
    promoted = 0
    for _ in range(ROUNDS):
        testbed.practise(ROUND_S)
        started = time.process_time()
        result = learning.trainer.train()
        slowest_s = max(slowest_s, time.process_time() - started)
        if result.candidate:
            promoted += 1
            learning.activate(result.effective_s, result.candidate)
            testbed.loop.set_version(result.candidate, result.effective_s)

    testbed.practise(ROUND_S)
    last = testbed.rollout.run(testbed.scored_motion)
    return {
        "error_rad": [_rms_error(first), _rms_error(last)],
        "chatter": [float(chatter(first)), float(chatter(last))],
        "promoted": promoted,
        "slowest_s": slowest_s,
        "notices": testbed.loop.notices,
    }
