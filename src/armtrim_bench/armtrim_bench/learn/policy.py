"""Measures what training from logs gains on the hard arms, and which of its steps earns what."""

import tempfile
from dataclasses import replace
from pathlib import Path

from armtrim.errors import require_extra
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.onnx_graph import to_policy
from armtrim.model.version import Version
from armtrim.registry.store import ModelStore
from armtrim_bench.learn.hard_arms import PROFILES, REPORT_SEEDS, BenchArm, hard_arm
from armtrim_bench.learn.unseen import UNSEEN_S, score_version
from armtrim_cli.console import note

LOGGED_S = 300.0
STEPS = 2000
GAINS = {
    "gain": "train",
    "basis_alone": "Basis layer alone",
    "plain_twin": "Twin without its network",
    "ddpg_alone": "DDPG alone",
    "second_round": "Second round",
}
METHOD = (
    f"Policy: simulated. `train` gets {LOGGED_S:g} s of logs under the identified model, and "
    f"{STEPS} steps of DDPG. The version that is then active is scored on {UNSEEN_S:g} s of other "
    "moves. A gain is the identified model's RMS joint error over its own. Each ratio is for the "
    "worst seed. The first seed also has training in a twin without its learned part, DDPG with no "
    f"basis layer, and a second round on {LOGGED_S:g} s more that the first policy drove."
)


def measure(seeds: tuple[int, ...] = REPORT_SEEDS) -> dict:
    """Return the gains and the chatter on each arm and seed."""
    require_extra("learn", "torch")
    ratios = {}
    runs = {}
    table = [["Policy", "Identified, mrad", *GAINS.values(), "Chatter"]]
    for kind in PROFILES:
        results = [measure_arm(kind, seed, in_depth=seed == seeds[0]) for seed in seeds]
        runs[kind] = results
        ratios[f"policy_{kind}_gain"] = min(result["gain"] for result in results)
        ratios[f"policy_{kind}_chatter"] = max(result["chatter"] for result in results)
        for result in results:
            gains = [f"{result[key]:.2f}" if key in result else "" for key in GAINS]
            name = f"{kind}, seed {result['seed']}"
            identified = f"{1e3 * result['identified_rad']:.2f}"
            table.append([name, identified, *gains, f"{result['chatter']:.2f}"])
    return {"ratios": ratios, "method": METHOD, "tables": [table], "runs": runs}


def measure_arm(kind: str, seed: int, in_depth: bool) -> dict:
    """Record one arm, train on its log, and return the scores."""
    note(f"Training from logs, {kind} arm, seed {seed} ...")
    arm = hard_arm(kind, seed)
    identified = arm.identified()
    log = _recorded(arm, identified, round_number=1)
    trained, basis_alone = _trained(arm, identified, [log])
    before = score_version(arm, identified)
    after = score_version(arm, trained)
    versions = {"basis_alone": basis_alone}
    if in_depth:
        versions["plain_twin"] = _trained_without(arm, identified, log, twin_network=False)
        versions["ddpg_alone"] = _trained_without(arm, identified, log, basis=False)
        logs = [log, _recorded(arm, trained, round_number=2)]
        versions["second_round"], _ = _trained(arm, trained, logs)
    gains = {
        name: before.error_rad / score_version(arm, version).error_rad
        for name, version in versions.items()
    }
    return {
        "seed": seed,
        "identified_rad": before.error_rad,
        "gain": before.error_rad / after.error_rad,
        "chatter": after.chatter / before.chatter,
        "made_by": trained.made_by,
        **gains,
    }


def _recorded(arm: BenchArm, version: Version, round_number: int) -> Log:
    return arm.rollout(Loop(arm.robot, version)).run(arm.motion(round_number, LOGGED_S))


def _trained(arm: BenchArm, active: Version, logs: list[Log]) -> tuple[Version, Version]:
    """Return the version that `armtrim train` leaves active, and one with its basis layer alone."""
    from armtrim_learn.rl.train import Settings
    from armtrim_learn.training import TrainingWorkflow

    with tempfile.TemporaryDirectory() as folder:
        store = ModelStore(Path(folder))
        workflow = TrainingWorkflow(arm.robot, store, active, None, Settings(steps=STEPS), logs)
        run = workflow.start(resume=False)
        run.learn()
        candidate = workflow.check(run)
    assert workflow.logged is not None
    basis_alone = replace(active, policy=to_policy(workflow.logged.for_arm, active.joints))
    if not candidate.gate.passed:
        note(f"The policy was declined: {candidate.gate.reason}")
        return active, basis_alone
    return candidate.version, basis_alone


def _trained_without(
    arm: BenchArm, active: Version, log: Log, twin_network: bool = True, basis: bool = True
) -> Version:
    """Return what training gives with one of its parts left out, whether it passes or not."""
    from armtrim_learn.evaluation.logged_checks import check_on_logs
    from armtrim_learn.rl.logged_arm import fit_logged_arm
    from armtrim_learn.rl.train import Settings, TrainingRun

    logged = fit_logged_arm(arm.robot, active, [log], 0, twin_network, basis)
    run = TrainingRun(arm.robot, active, Settings(steps=STEPS), logged=logged)
    run.learn()
    return check_on_logs(arm.robot, logged, run.version(), 0)[0]
