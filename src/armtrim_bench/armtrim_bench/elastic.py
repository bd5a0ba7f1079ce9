"""Compares Newton's method with first-order methods, on frames of a soft body in contact."""

import os
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.profiler import profile

from armtrim_cli.console import note
from armtrim_dynamics import hessian, newton
from armtrim_dynamics.minimisers import descend, value_and_gradient
from armtrim_elastic.inverse import MAX_STEP, WARM_START, Problem, solved_frames
from armtrim_elastic.scene import build, read_scene

FRAMES = {"caterpillar": (1, 3, 5), "finger": (12,), "jumper": (6,)}  # Counted from 1.
# The cost of a Hessian is measured on this scene, with meshes of so many cells.
HESSIAN_SCENE = "caterpillar"
MESH_CELLS = ((10, 2, 2), (20, 3, 3), (30, 4, 4))
GAP = 1e-4  # The goal is this fraction of the way from Newton's least loss to the warm start's.
MAX_ITERATIONS = 300
BASELINES = ("descent", "lbfgs")
METHOD = (
    "Simulated, on frames with contact from the built-in scenes. Every method starts after the "
    f"same {WARM_START} steps of descent, with exact gradients and a line search, and runs until "
    f"{GAP:g} of the way to Newton's least loss is left. A baseline is stopped after "
    f"{MAX_ITERATIONS} iterations. Descent adapts its step; L-BFGS is SciPy's. "
    "Ratios are medians over the frames, and times are wall times on one thread. Memory is the "
    "peak that PyTorch allocates for a Hessian of the caterpillar: by a complex step with its "
    "columns batched or singly, and by double autograd, which takes them singly. The exponents "
    "are of the number of elements."
)


def measure() -> dict:
    """Compare the minimisers on each frame, and the ways to take a Hessian on each mesh."""
    torch.set_num_threads(1)
    frames = _measure_frames()
    sizes = [_measure_hessian(cells) for cells in MESH_CELLS]

    method = METHOD
    lower_bounds = []
    for name in BASELINES:
        missed = sum(not frame[name]["reached"] for frame in frames)
        if missed:
            lower_bounds += [f"{name}_over_newton", f"{name}_over_newton_time"]
            method += (
                f" On {missed} of {len(frames)} frames, {name} never reached the goal, so its "
                "ratios are lower bounds."
            )
    return {
        "ratios": _minimiser_ratios(frames) | _hessian_ratios(sizes),
        "method": method,
        "lower_bounds": lower_bounds,
        "frames": frames,
        "sizes": sizes,
    }


def _measure_frames() -> list[dict[str, Any]]:
    """Solve each scene up to its last chosen frame, and compare the minimisers on those chosen."""
    results = []
    for name, numbers in FRAMES.items():
        settings, source = read_scene(name)
        solved = islice(solved_frames(build(settings, source)), max(numbers))
        for number, (problem, frame) in enumerate(solved, 1):
            if number in numbers:
                note(f"{name}, frame {number} ...")
                force_n = float(np.linalg.norm(frame.contact_forces))
                result = {"scene": name, "frame": number, "force_n": force_n}
                results.append(result | _compare_minimisers(problem))
    return results


def _minimiser_ratios(frames: list[dict[str, Any]]) -> dict[str, float]:
    """Return each baseline's iterations and time over Newton's, as medians over the frames."""

    def median_ratio(name: str, cost: str) -> float:
        return float(np.median([frame[name][cost] / frame["newton"][cost] for frame in frames]))

    ratios = {}
    for name in BASELINES:
        ratios[f"{name}_over_newton"] = median_ratio(name, "iterations")
    for name in BASELINES:
        ratios[f"{name}_over_newton_time"] = median_ratio(name, "wall_s")
    return ratios


def _hessian_ratios(sizes: list[dict[str, Any]]) -> dict[str, float]:
    """Return double autograd's costs over ours on the middle mesh, and how ours grow with size."""
    middle = sizes[len(sizes) // 2]
    log_elements = np.log([size["elements"] for size in sizes])
    ratios = {}
    for label, cost in {"memory": "bytes", "time": "wall_s"}.items():
        for way in ("batched", "singly"):
            ratio = middle["double_autograd"][cost] / middle[way][cost]
            ratios[f"double_autograd_over_{way}_{label}"] = ratio
        log_costs = np.log([size["batched"][cost] for size in sizes])
        exponent, _ = np.polyfit(log_elements, log_costs, 1)
        ratios[f"hessian_{label}_exponent"] = float(exponent)
    return ratios


def _compare_minimisers(problem: Problem) -> dict[str, Any]:
    """Run each minimiser from one warm start to one goal, and return what each needed."""
    first_guess = problem.without_cache().start()
    start, _ = descend(problem.without_cache().loss, first_guess, WARM_START, MAX_STEP)
    best = newton(
        problem.without_cache().loss, start, warm_start=0, tolerance=1e-9, max_step=MAX_STEP
    )
    start_loss = best.losses[0]
    goal = best.loss + GAP * (start_loss - best.loss)
    newton_iterations = max(int(np.argmax(np.array(best.losses) <= goal)), 1)

    # Each minimiser returns the loss after each of its iterations.
    def by_newton(loss: Callable) -> list[float]:
        minimum = newton(loss, start, warm_start=0, iterations=newton_iterations, max_step=MAX_STEP)
        return list(minimum.losses[1:])

    def by_descent(loss: Callable) -> list[float]:
        _, losses = descend(loss, start, MAX_ITERATIONS, MAX_STEP, goal)
        return losses

    def by_lbfgs(loss: Callable) -> list[float]:
        return _lbfgs(loss, start, goal)

    minimisers = {"newton": by_newton, "descent": by_descent, "lbfgs": by_lbfgs}
    result: dict[str, Any] = {"warm_start_loss": start_loss, "goal_loss": goal}
    for name, minimiser in minimisers.items():
        uncached = problem.without_cache()
        uncached.loss(start.clone().requires_grad_())  # The first solve is not timed.
        started = time.perf_counter()
        losses = minimiser(uncached.loss)
        result[name] = {
            "iterations": len(losses),
            "wall_s": time.perf_counter() - started,
            "loss": losses[-1] if losses else start_loss,
            "reached": bool(losses) and losses[-1] <= goal,
        }
    return result


def _lbfgs(loss: Callable, start: Tensor, goal: float) -> list[float]:
    """Run SciPy's L-BFGS until it reaches the goal, and return the loss after each iteration."""
    losses = []

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = value_and_gradient(loss, torch.tensor(x))
        return value, gradient.numpy()

    def record(intermediate_result: Any) -> None:  # SciPy looks for this argument's name.
        losses.append(float(intermediate_result.fun))
        if losses[-1] <= goal:
            raise StopIteration

    options = {"maxiter": MAX_ITERATIONS, "ftol": 0.0, "gtol": 0.0}
    minimize(evaluate, start.numpy(), jac=True, method="L-BFGS-B", callback=record, options=options)
    return losses


def _measure_hessian(cells: tuple[int, int, int]) -> dict[str, Any]:
    """Return the time of one simulation step, and the time and memory of a Hessian, on a mesh."""
    settings, source = read_scene(HESSIAN_SCENE)
    body = settings.body.model_copy(update={"cells": cells})
    scene = build(settings.model_copy(update={"body": body}), source)
    elements = len(scene.world.body.volumes)
    note(f"A Hessian with {elements} elements ...")

    x = torch.zeros(len(scene.segments), dtype=torch.float64)
    problem = Problem(scene, scene.start, x, [(goal, goal.target) for goal in scene.goals])
    loss = partial(problem.loss, order=2)
    tension = scene.muscles.tension(x.tanh() + 0.1)
    result: dict[str, Any] = {
        "elements": elements,
        "step_s": _best_time_s(lambda: problem.step.solve(tension)),
    }
    ways = {
        "batched": lambda: hessian(loss, x),
        "singly": lambda: hessian(loss, x, batch=1),
        "double_autograd": lambda: torch.autograd.functional.hessian(loss, x),
    }
    for name, call in ways.items():
        result[name] = {"wall_s": _best_time_s(call), "bytes": _peak_bytes(call)}
    return result


def _best_time_s(call: Callable[[], object]) -> float:
    """Return the shorter wall time of two calls."""
    times_s = []
    for _ in range(2):
        started = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - started)
    return min(times_s)


def _peak_bytes(call: Callable[[], object]) -> int:
    """Return the most memory that PyTorch holds at once for a call."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise it announces every start and stop.
    with profile(profile_memory=True) as recording:
        call()
    events = recording.profiler.kineto_results.events()
    changes = [(event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]"]
    held_bytes = np.cumsum([change for _, change in sorted(changes)])
    return int(held_bytes.max())
