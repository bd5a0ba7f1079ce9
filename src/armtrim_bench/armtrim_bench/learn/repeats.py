"""Measures what the correction of repeated moves gains, and whether it lasts."""

import numpy as np

from armtrim.loop import Loop
from armtrim_bench.arms import ARMS, RECORDED_S
from armtrim_bench.baselines.plain_ilc import Tuning, plain_ilc
from armtrim_bench.learn.hard_arms import PROFILES, REPORT_SEEDS, BenchArm, built_in_arm, hard_arm
from armtrim_cli.console import note
from armtrim_sim.rollout import chatter, tracking_error

CYCLE_S = 6.0
CYCLES = 20
LONG_CYCLES = 1000
MOTION = 7  # the number of the random motion that is repeated
# The baseline is run with each of these, and gets the best that any cycle of any of them reached.
TUNINGS = {
    "effort": (Tuning(0.0, 3.0), Tuning(0.02, 8.0)),
    "position": (Tuning(0.04, 10.0), Tuning(0.06, 5.0), Tuning(0.12, 2.0)),
}
METHOD = (
    "Repeats: simulated. `Loop(adapt=True)` starts from the identified model and follows one cycle "
    f"of {CYCLE_S:g} s again and again. A gain is the frozen model's RMS joint error over that of "
    f"cycle {CYCLES}, for the worst seed. Plain iterative learning on the stock controller gets "
    f"its best cycle of {CYCLES} under the best of its tunings, and that is divided by armtrim's "
    f"cycle {CYCLES}. Each built-in arm then goes on to cycle {LONG_CYCLES}, whose error is "
    "divided by that of its best cycle."
)


def measure() -> dict:
    """Return the gains on the hard arms, and the comparison and the long run on the others."""
    ratios = {}
    gains = [["Repeats", "Identified, mrad", f"Cycle {CYCLES}", "Gain", "Chatter"]]
    hard = {kind: [measure_hard_arm(kind, seed) for seed in REPORT_SEEDS] for kind in PROFILES}
    for kind, results in hard.items():
        ratios[f"repeats_{kind}_gain"] = min(result["gain"] for result in results)
        ratios[f"repeats_{kind}_chatter"] = max(result["chatter"] for result in results)
        for seed, result in zip(REPORT_SEEDS, results, strict=True):
            errors = [_mrad(result["identified_rad"]), _mrad(result["errors_rad"][-1])]
            factors = [f"{result['gain']:.1f}", f"{result['chatter']:.2f}"]
            gains.append([f"{kind}, seed {seed}", *errors, *factors])

    lasting = [["Repeats", "Plain, mrad", f"Cycle {CYCLES}", "Best", f"Cycle {LONG_CYCLES}"]]
    built_in = {name: measure_built_in_arm(name) for name in ARMS}
    for name, result in built_in.items():
        errors_rad = result["errors_rad"]
        columns = (result["plain_rad"], errors_rad[CYCLES - 1], min(errors_rad), errors_rad[-1])
        lasting.append([name, *map(_mrad, columns)])
    ratios["repeats_plain_over_ours"] = min(each["plain_over_ours"] for each in built_in.values())
    ratios["repeats_last_over_best"] = max(each["last_over_best"] for each in built_in.values())
    return {
        "ratios": ratios,
        "method": METHOD,
        "tables": [gains, lasting],
        "hard_arms": hard,
        "built_in_arms": built_in,
    }


def measure_hard_arm(kind: str, seed: int) -> dict:
    """Repeat the cycle on one of the hard arms, beside the frozen model."""
    note(f"Repeats, {kind} arm, seed {seed} ...")
    arm = hard_arm(kind, seed)
    identified = arm.identified()
    cycle = arm.motion(MOTION, CYCLE_S)
    frozen = arm.rollout(Loop(arm.robot, identified))
    frozen.run(cycle)
    before = frozen.run(cycle)
    learning = arm.rollout(Loop(arm.robot, identified, adapt=True))
    logs = [learning.run(cycle) for _ in range(CYCLES)]
    return {
        "identified_rad": float(tracking_error(before)),
        "errors_rad": [float(tracking_error(log)) for log in logs],
        "gain": float(tracking_error(before) / tracking_error(logs[-1])),
        "chatter": float(chatter(logs[-1]) / chatter(before)),
    }


def measure_built_in_arm(name: str, cycles: int = LONG_CYCLES) -> dict:
    """Repeat the cycle on a built-in arm, beside plain iterative learning."""
    note(f"Repeats, {name} ...")
    arm = built_in_arm(name)
    cycle = arm.motion(MOTION, CYCLE_S)
    rollout = arm.rollout(Loop(arm.robot, arm.identified(RECORDED_S), adapt=True))
    errors_rad = [float(tracking_error(rollout.run(cycle))) for _ in range(cycles)]
    plain_rad = best_plain_error(arm)
    return {
        "errors_rad": errors_rad,
        "plain_rad": plain_rad,
        "plain_over_ours": plain_rad / errors_rad[CYCLES - 1],
        "last_over_best": errors_rad[-1] / min(errors_rad),
    }


def best_plain_error(arm: BenchArm) -> float:
    """Return the least error of any cycle of plain iterative learning, under any of its tunings."""
    cycle = arm.motion(MOTION, CYCLE_S)
    tunings = TUNINGS[arm.robot.drive.interface]
    return float(np.min([plain_ilc(arm.rollout(None), cycle, CYCLES, each) for each in tunings]))


def _mrad(angle_rad: float) -> str:
    return f"{1e3 * angle_rad:.3g}"
