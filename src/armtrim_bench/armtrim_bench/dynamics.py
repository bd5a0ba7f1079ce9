"""Times armtrim's batched rigid-body dynamics beside Pinocchio's and adam's."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from armtrim.errors import require_extra
from armtrim.files import shipped
from armtrim_bench.support import robots
from armtrim_bench.support.requirements import install_command
from armtrim_cli.console import note

if TYPE_CHECKING:
    from armtrim_bench.support.dynamics_calls import Calls

BATCH = 4096
OTHER_BATCHES = (1, 16, 256, 65536)
ROUNDS = 15
TURN_S = 0.005
METHOD = f"""\
Each ratio is the baseline's time over armtrim's: float64, batch {BATCH} and one thread each \
unless its name says otherwise, through the public torch call. The two take {ROUNDS} alternating \
turns of at least {1e3 * TURN_S:g} ms, after their results are checked to agree, and the best call \
of each counts. Baselines: Pinocchio's rneaInParallel (inverse) and abaInParallel (forward); its \
computeRNEADerivatives, called from Python for each sample, which gives whole Jacobians where \
armtrim gives torque and one gradient to q, v and a (gradient); adam-robotics' batched bias force \
(adam). Robots: the built-in UR5e (6), a Panda's geometry with made-up masses (7), and a made-up \
floating humanoid of 30 joints. Their inertias are compiled into armtrim's kernels, except in \
run_time_parameters."""


@dataclass(frozen=True)
class _Case:
    """Two calls to time on one batch. armtrim's comes first, and the baseline's second."""

    name: str
    calls: "Calls"
    batch: int
    threads: int = 1


def measure() -> dict:
    """Time every case, and return the baseline's time over armtrim's for each."""
    require_extra("dynamics", "torch")
    import torch

    from armtrim_dynamics.compiled.machine import processor_name, vector_bits

    ratios = {}
    timings = {}
    skipped: dict[str, str] = {}
    threads_before = torch.get_num_threads()
    try:
        with tempfile.TemporaryDirectory() as folder:
            for case in _cases(Path(folder), skipped):
                torch.set_num_threads(case.threads)
                note(f"Timing {case.name} ...")
                timings[case.name] = _time_in_turns(case)
                ours, baseline = timings[case.name].values()
                ratios[case.name] = baseline["best"] / ours["best"]
                torch.set_num_threads(1)
    finally:
        torch.set_num_threads(threads_before)

    method = f"{METHOD} Processor: {processor_name()}, with {vector_bits()}-bit vectors."
    for name, cause in skipped.items():
        method += f" Not measured: {name} ({cause})."
    return {
        "ratios": ratios,
        "method": method,
        "ns_per_sample": timings,
        "vector_bits": vector_bits(),
        "skipped": skipped,
    }


def _cases(folder: Path, skipped: dict[str, str]) -> Iterator[_Case]:
    """Yield each case that can run here, and add the cause of any that cannot to `skipped`."""
    from armtrim_bench.support.dynamics_calls import DynamicsCalls

    ur5e = shipped("urdf") / "ur5e.urdf"
    panda = folder / "7.urdf"
    panda.write_text(robots.seven_joint_arm())
    humanoid = folder / "30.urdf"
    humanoid.write_text(robots.humanoid())
    install_adam = install_command({"adam": "adam-robotics"})
    if install_adam:
        skipped["adam"] = install_adam

    for label, urdf in {"6": ur5e, "7": panda, "humanoid": humanoid}.items():
        floating = urdf == humanoid
        calls = DynamicsCalls(urdf, BATCH, floating)
        yield _Case(f"inverse_{label}", calls.inverse(), BATCH)
        yield _Case(f"forward_{label}", calls.forward(), BATCH)
        yield _Case(f"gradient_{label}", calls.gradient(), BATCH)
        if not floating and not install_adam:
            yield _Case(f"adam_{label}", calls.inverse_against_adam(), BATCH)

    for batch in OTHER_BATCHES:
        yield _Case(f"inverse_6_batch_{batch}", DynamicsCalls(ur5e, batch).inverse(), batch)
    for batch in (BATCH, max(OTHER_BATCHES)):
        threaded = DynamicsCalls(ur5e, batch).inverse(threads=2)
        yield _Case(f"inverse_6_batch_{batch}_two_threads", threaded, batch, threads=2)

    calls = DynamicsCalls(ur5e, BATCH)
    yield _Case("inverse_6_run_time_parameters", calls.inverse_with_parameters(), BATCH)
    yield _Case("inverse_6_plain_torch", calls.inverse_in_torch(compiled=False), BATCH)
    note("Waiting for torch.compile ...")
    try:
        compiled = calls.inverse_in_torch(compiled=True)
    except RuntimeError as error:  # For example, there is no C++ compiler.
        skipped["torch.compile"] = str(error).strip().partition("\n")[0]
    else:
        yield _Case("inverse_6_torch_compile", compiled, BATCH)


def _time_in_turns(case: _Case) -> dict[str, dict[str, float]]:
    """Return each call's best and median time, in nanoseconds for each sample.

    Taking turns exposes both calls to the same load on the machine.
    """
    times_ns: dict[str, list[float]] = {name: [] for name in case.calls}
    for _ in range(ROUNDS):
        for name, call in case.calls.items():
            now = time.perf_counter()
            end = now + TURN_S
            while now < end:
                started = time.perf_counter()
                call()
                now = time.perf_counter()
                times_ns[name].append(1e9 * (now - started) / case.batch)
    return {
        name: {"best": min(times), "median": statistics.median(times)}
        for name, times in times_ns.items()
    }
