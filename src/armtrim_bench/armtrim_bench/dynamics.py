"""armtrim bench dynamics"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from armtrim.errors import require_extra
from armtrim.files import shipped
from armtrim_bench.support import robots
from armtrim_cli.console import note

BATCH, BATCHES, ROUNDS = 4096, (1, 16, 256, 65536), 15
TURN_S = 0.005
Calls = Mapping[str, Callable[[], object]]
METHOD = f"""\
Each ratio is the rival's time over armtrim's: float64, batch {BATCH} and one thread each unless \
its name says otherwise, through the public torch call. The two take {ROUNDS} alternating turns of \
at least {1e3 * TURN_S:g} ms, after their results are checked to agree, and the best call of each \
counts. Rivals: Pinocchio's rneaInParallel (inverse) and abaInParallel (forward); its \
computeRNEADerivatives, called from Python for each sample, which gives whole Jacobians where \
armtrim gives torque and one gradient to q, v and a (gradient); adam-robotics' batched bias force \
(adam). Robots: the built-in UR5e (6), a Panda's geometry with made-up masses (7), and a made-up \
floating humanoid of 30 joints. Their inertias are compiled into armtrim's kernels, except in \
run_time_parameters."""


def measure() -> dict:
    require_extra("dynamics", "torch")
    import torch

    from armtrim_dynamics.compiled.machine import processor_name, vector_bits

    ratios, times, skipped = {}, {}, dict[str, str]()
    threads_before = torch.get_num_threads()
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name, batch, threads, calls in _cases(Path(folder), skipped):
                torch.set_num_threads(threads)
                note(f"Timing {name} ...")
                times[name] = _race(calls, batch)
                ours, rival = (timing["best"] for timing in times[name].values())
                ratios[name] = rival / ours
                torch.set_num_threads(1)
    finally:
        torch.set_num_threads(threads_before)
    processor = f"Processor: {processor_name()}, with {vector_bits()}-bit vectors."
    omissions = [f"Not measured: {name} ({cause})." for name, cause in skipped.items()]
    return {
        "ratios": ratios,
        "method": " ".join([METHOD, processor, *omissions]),
        "ns_per_sample": times,
        "vector_bits": vector_bits(),
        "skipped": skipped,
    }


def _cases(folder: Path, skipped: dict[str, str]) -> Iterator[tuple[str, int, int, Calls]]:
    """Name, batch, threads and the two calls, armtrim's first."""
    from armtrim_bench.support.contenders import Contest

    six, seven, humanoid = shipped("urdf") / "ur5e.urdf", folder / "7.urdf", folder / "30.urdf"
    seven.write_text(robots.seven_joint_arm())
    humanoid.write_text(robots.humanoid())
    for label, urdf in (("6", six), ("7", seven), ("humanoid", humanoid)):
        contest = Contest(urdf, BATCH, floating=urdf == humanoid)
        for name in ("inverse", "forward"):
            yield f"{name}_{label}", BATCH, 1, contest.against_pinocchio(name)
        yield f"gradient_{label}", BATCH, 1, contest.gradient()
        if urdf == humanoid:
            continue
        if calls := contest.against_adam():
            yield f"adam_{label}", BATCH, 1, calls
        else:
            skipped["adam"] = "pip install adam-robotics"
    for batch in BATCHES:
        yield f"inverse_6_batch_{batch}", batch, 1, Contest(six, batch).against_pinocchio("inverse")
    for batch in (BATCH, max(BATCHES)):
        calls = Contest(six, batch).against_pinocchio("inverse", threads=2)
        yield f"inverse_6_batch_{batch}_two_threads", batch, 2, calls
    contest = Contest(six, BATCH)
    yield "inverse_6_run_time_parameters", BATCH, 1, contest.with_parameters()
    yield "inverse_6_plain_torch", BATCH, 1, contest.plain(compiled=False)
    note("Waiting for torch.compile ...")
    try:
        calls = contest.plain(compiled=True)
    except RuntimeError as error:  # as without a C++ compiler
        skipped["torch.compile"] = str(error).strip().partition("\n")[0]
    else:
        yield "inverse_6_torch_compile", BATCH, 1, calls


def _race(calls: Calls, batch: int) -> dict[str, dict[str, float]]:
    """Nanoseconds for each sample. Taking turns exposes both to the same load on the machine."""
    taken: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            now = time.perf_counter()
            end = now + TURN_S
            while now < end:
                started = time.perf_counter()
                call()
                now = time.perf_counter()
                taken[name].append(1e9 * (now - started) / batch)
    return {name: {"best": min(x), "median": statistics.median(x)} for name, x in taken.items()}
