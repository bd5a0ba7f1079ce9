"""Measures what online learning on varied motion gains on the hard arms."""

from armtrim.loop import Loop
from armtrim_bench.learn.hard_arms import PROFILES, REPORT_SEEDS, hard_arm
from armtrim_bench.learn.unseen import UNSEEN_S, score_rollout, score_version
from armtrim_cli.console import note

LEARNING_S = 300.0
METHOD = (
    "Online: simulated. `Loop(adapt=True)` starts from the identified model, follows "
    f"{LEARNING_S:g} s of random moves, and is then scored on {UNSEEN_S:g} s of others. A gain is "
    "the identified model's RMS joint error over the loop's. Each ratio is for the worst seed."
)


def measure(seeds: tuple[int, ...] = REPORT_SEEDS) -> dict:
    """Return the gain and the chatter on each arm and seed."""
    ratios = {}
    runs = {}
    table = [["Online", "Identified, mrad", "Learned, mrad", "Gain", "Chatter", "Kept", "Undone"]]
    for kind in PROFILES:
        results = [measure_arm(kind, seed) for seed in seeds]
        runs[kind] = results
        ratios[f"online_{kind}_gain"] = min(result["gain"] for result in results)
        ratios[f"online_{kind}_chatter"] = max(result["chatter"] for result in results)
        for result in results:
            errors = [f"{1e3 * result[key]:.2f}" for key in ("identified_rad", "learned_rad")]
            factors = [f"{result[key]:.2f}" for key in ("gain", "chatter")]
            kept = result["promotions"] - result["rollbacks"]
            name = f"{kind}, seed {result['seed']}"
            table.append([name, *errors, *factors, str(kept), str(result["rollbacks"])])
    return {"ratios": ratios, "method": METHOD, "tables": [table], "runs": runs}


def measure_arm(kind: str, seed: int) -> dict:
    """Learn online on one arm, and return its scores."""
    note(f"Online learning, {kind} arm, seed {seed} ...")
    arm = hard_arm(kind, seed)
    identified = arm.identified()
    loop = Loop(arm.robot, identified, adapt=True)
    rollout = arm.rollout(loop)
    rollout.run(arm.motion(1, LEARNING_S))
    before = score_version(arm, identified)
    after = score_rollout(arm, rollout)
    assert loop.learning is not None
    return {
        "seed": seed,
        "identified_rad": before.error_rad,
        "learned_rad": after.error_rad,
        "gain": before.error_rad / after.error_rad,
        "chatter": after.chatter / before.chatter,
        "promotions": loop.learning.promotion.promotions,
        "rollbacks": loop.learning.promotion.rollbacks,
    }
