"""Online learning on the simulated reference arm, under `Loop(adapt=True)`."""

import time
from dataclasses import replace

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

SCORED_S, PRACTICE_S = 16.0, 44.0
MONTHS, DAYS_IN_MONTH = 6, 30
ROUNDS, ROUND_S = 100, 2.0
LIGHT_KG, HEAVY_KG, RECOVERY_S = 0.5, 1.2, 3.0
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
    require_extra("sim", "mujoco")
    found = {}
    for trial in (sudden_wear, known_wear, ageing, new_payload, many_rounds):
        note(f"{trial.__name__.replace('_', ' ')} ...")
        found[trial.__name__] = trial()
    wear, known, months, payload, rounds = found.values()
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
    return {"ratios": ratios, "method": METHOD, **found}


class _Trial:
    def __init__(
        self, adapt: bool, payload_kg: float | None = None, told_of_wear: bool = False
    ) -> None:
        from armtrim_sim.arm import SimulatedArms
        from armtrim_sim.parameters import reference_parameters
        from armtrim_sim.rollout import Rollout

        self.robot = robot = load_robot("ur5e_reference")
        new = reference_parameters(robot)
        self.new = new if payload_kg is None else replace(new, payload_kg=payload_kg)
        version = load_version(robot, "ur5e")
        if told_of_wear:
            terms, worn = version.physics.actuators.coefficients, new.worn()
            terms[:, FRICTION] *= np.reshape(worn.coulomb / new.coulomb, (-1, 1))
            terms[:, BACKLASH] *= worn.backlash_rad / new.backlash_rad
        self.loop, self.arm = Loop(robot, version, adapt=adapt), SimulatedArms(robot, self.new)
        self.rollout = Rollout(robot, self.loop, self.arm)
        self._random = np.random.default_rng([0, 6])
        self.motion: Trajectory = random_trajectory(robot, np.random.default_rng([0, 5]), SCORED_S)

    def practise(self, duration_s: float) -> None:
        self.rollout.run(random_trajectory(self.robot, self._random, duration_s))

    def score(self) -> float:
        return _error(self.rollout.run(self.motion))


def _error(log: Log) -> float:
    assert log.target is not None
    return float(rms(log.target - log.position))


def sudden_wear() -> dict:
    frozen, adapted = _Trial(False), _Trial(True)
    for trial in (frozen, adapted):
        trial.practise(ROUND_S)
        trial.arm.set_worn(True)
    adapted.practise(PRACTICE_S)
    errors = {"frozen_rad": frozen.score(), "adapted_rad": adapted.score()}
    return {**errors, "notices": adapted.loop.notices}


def known_wear() -> dict:
    """What is left when nothing has to be learned."""
    trial = _Trial(False, told_of_wear=True)
    trial.arm.set_worn(True)
    trial.practise(ROUND_S)
    return {"known_rad": trial.score()}


def ageing() -> dict:
    """The arm wears in small steps while it practises, and is scored at the end of each month."""
    frozen, adapted = _Trial(False), _Trial(True)
    errors: dict[str, list[float]] = {"frozen_rad": [], "adapted_rad": []}
    for month in range(MONTHS + 1):

        def wear(done: float, month: int = month) -> None:
            for trial in (frozen, adapted):
                trial.arm.become(trial.new.worn(max(month - 1 + done, 0.0) / MONTHS))

        practice = random_trajectory(adapted.robot, adapted._random, DAYS_IN_MONTH - SCORED_S)
        adapted.rollout.run(practice, wear)
        wear(1.0)
        frozen.practise(ROUND_S)
        errors["frozen_rad"].append(frozen.score())
        errors["adapted_rad"].append(adapted.score())
    return {**errors, "notices": adapted.loop.notices}


def new_payload(at_share: float = 0.2) -> dict:
    trial = _Trial(True, LIGHT_KG)
    trial.practise(20.0)
    before = trial.rollout.run(trial.motion)
    changed_at: list[float] = []

    def pick(done: float) -> None:
        if done >= at_share and not changed_at:
            trial.arm.become(replace(trial.new, payload_kg=HEAVY_KG))
            changed_at.append(done * SCORED_S)

    after = trial.rollout.run(trial.motion, pick)
    scored = slice(*(round((changed_at[0] + k * RECOVERY_S) / after.step_s) for k in (1, 2)))
    errors = {"before_rad": _error(before.part(scored)), "after_rad": _error(after.part(scored))}
    return {**errors, "notices": trial.loop.notices}


def many_rounds() -> dict:
    """Every candidate that passes goes live at once, with no trial and no rollback to save it."""
    from armtrim_sim.rollout import chatter

    trial, slowest_s, passed = _Trial(True), 0.0, 0
    learning = trial.loop.learning
    assert learning is not None
    learning.canary.rolled_back(np.inf)  # so the loop promotes nothing by itself
    trial.practise(20.0)
    first = trial.rollout.run(trial.motion)
    for _ in range(ROUNDS):
        trial.practise(ROUND_S)
        start = time.process_time()
        result = learning.trainer.train()
        slowest_s = max(slowest_s, time.process_time() - start)
        if result.candidate:
            passed += 1
            learning.activate(result.effective_s, result.candidate)
            trial.loop.set_version(result.candidate, result.effective_s)
    trial.practise(ROUND_S)
    logs = (first, trial.rollout.run(trial.motion))
    return {
        "error_rad": [_error(log) for log in logs],
        "chatter": [float(chatter(log)) for log in logs],
        "promoted": passed,
        "slowest_s": slowest_s,
        "notices": trial.loop.notices,
    }
