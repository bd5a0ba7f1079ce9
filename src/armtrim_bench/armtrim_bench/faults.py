"""Runs the fault campaign, which checks that the arm never moves wrongly."""

import multiprocessing
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor

from armtrim_bench.campaign.healthy import PIECE_S, false_fault
from armtrim_bench.campaign.properties import PROPERTIES, violations
from armtrim_bench.campaign.scenario import ARMS, draw
from armtrim_bench.campaign.trial import simulate

RUNS = 200
HEALTHY_S_PER_RUN = 0.36  # so that 10,000 runs come with an hour of healthy work for each arm
PROCESSES = 2
METHOD = (
    "Simulated. Each seed draws a built-in arm, a motion and up to three faults, and the arm's "
    "true motion is checked against five properties. The ratios are the fractions of runs that "
    "broke each. armtrim starts with the URDF alone as its model. In a fifth of the runs it has "
    "been learning online on that very motion. Of the others, a quarter have the motion as a "
    "stream at 30 Hz, and a fifth grip a stated part."
)


def run_seed(seed: int) -> dict:
    """Draw, simulate and judge one scenario."""
    scenario = draw(seed)
    trace = simulate(scenario)
    return {
        "seed": seed,
        "arm": scenario.arm,
        "kinds": [fault.kind for fault in scenario.faults] or ["none"],
        "hindered_unseen": scenario.hindered_unseen,
        "scenario": str(scenario),
        "fault": None if trace.fault is None else f"at {trace.fault_s:.2f} s, {trace.fault}",
        "violations": violations(scenario, trace),
    }


def measure(runs: int = RUNS, seed: int = 0) -> dict:
    """Run the seeds from `seed` on. Return the violations, counted by property, arm and fault."""
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(run_seed, range(seed, seed + runs)))
        pieces = range(seed, seed + round(runs * HEALTHY_S_PER_RUN / PIECE_S))
        healthy = {arm: pool.map(false_fault, [arm] * len(pieces), pieces) for arm in ARMS}
        false_faults = {arm: [text for text in texts if text] for arm, texts in healthy.items()}
    healthy_s = len(pieces) * PIECE_S
    failed = [run for run in results if run["violations"]]
    by_property = {
        name: [run["seed"] for run in failed if name in run["violations"]] for name in PROPERTIES
    }
    drawn = Counter(kind for run in results for kind in run["kinds"])
    by_kind: dict[str, dict] = {}
    for kind in sorted(drawn):
        # The runs with the fewest other faults come first, since they are the easiest to read.
        with_kind = [run for run in failed if kind in run["kinds"]]
        with_kind.sort(key=lambda run: len(run["kinds"]))
        by_kind[kind] = {"runs": drawn[kind], "seeds": [run["seed"] for run in with_kind]}

    by_arm: dict[str, dict] = {}
    for run in results:
        name = "any, hindered unseen" if run["hindered_unseen"] else run["arm"]
        row = by_arm.setdefault(name, {"runs": 0, "seeds": []})
        row["runs"] += 1
        if run["violations"]:
            row["seeds"].append(run["seed"])

    tables = [
        _table("Arm", ((arm, row["runs"], row["seeds"]) for arm, row in sorted(by_arm.items()))),
        _table("Property", ((name, runs, found) for name, found in by_property.items())),
        _table("Fault", ((kind, row["runs"], row["seeds"]) for kind, row in by_kind.items())),
        [
            ["Healthy arm", "Seconds", "False faults"],
            *([arm, f"{healthy_s:g}", str(len(texts))] for arm, texts in false_faults.items()),
        ],
    ]
    return {
        "ratios": {name: len(found) / runs for name, found in by_property.items()},
        "method": METHOD,
        "tables": tables,
        "by_property": by_property,
        "by_arm": by_arm,
        "by_kind": by_kind,
        "violations": failed,
        "healthy_s": healthy_s,
        "false_faults": false_faults,
    }


def _table(title: str, entries: Iterable[tuple[str, int, list[int]]]) -> list[list[str]]:
    """Return a heading, and a row for each name with its count of runs and its failed seeds."""
    rows = [[title, "Runs", "Violations", "First seeds"]]
    for name, runs, seeds in entries:
        rows.append([name, str(runs), str(len(seeds)), " ".join(map(str, seeds[:8]))])
    return rows
