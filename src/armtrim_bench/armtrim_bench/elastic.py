"""Newton's method against first-order methods, on frames of a soft body in contact."""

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

FRAMES = {"caterpillar": (1, 3, 5), "finger": (12,), "jumper": (6,)}
SIZED, CELLS = "caterpillar", ((10, 2, 2), (20, 3, 3), (30, 4, 4))
GAP = 1e-4  # of the way from Newton's least loss to the warm start's
MAX_ITERATIONS = 300
RIVALS = ("descent", "lbfgs")
METHOD = (
    "Simulated, on frames with contact from the built-in scenes. Every method starts after the "
    f"same {WARM_START} steps of descent, with exact gradients and a line search, and runs until "
    f"{GAP:g} of the way to Newton's least loss is left. A rival is stopped after "
    f"{MAX_ITERATIONS} iterations. Descent adapts its step; L-BFGS is SciPy's. "
    "Ratios are medians over the frames, and times are wall times on one thread. Memory is the "
    "peak that PyTorch allocates for a Hessian of the caterpillar: by a complex step with its "
    "columns batched or singly, and by double autograd, which takes them singly. The exponents "
    "are of the number of elements."
)


def measure() -> dict:
    torch.set_num_threads(1)
    frames = []
    for name, numbers in FRAMES.items():
        solved = islice(solved_frames(build(*read_scene(name))), max(numbers))
        for number, (problem, frame) in enumerate(solved, 1):
            if number in numbers:
                note(f"{name}, frame {number} ...")
                force = float(np.linalg.norm(frame.contact_forces))
                frames.append({"scene": name, "frame": number, "force_n": force, **race(problem)})
    ratios = {
        f"{rival}_over_newton{suffix}": float(
            np.median([x[rival][k] / x["newton"][k] for x in frames])
        )
        for k, suffix in (("iterations", ""), ("wall_s", "_time"))
        for rival in RIVALS
    }
    sizes = [cost(cells) for cells in CELLS]
    middle, elements = sizes[len(sizes) // 2], np.log([size["elements"] for size in sizes])
    for key, suffix in (("bytes", "memory"), ("wall_s", "time")):
        for way in ("batched", "singly"):
            ratio = middle["double_autograd"][key] / middle[way][key]
            ratios[f"double_autograd_over_{way}_{suffix}"] = ratio
        growth = np.polyfit(elements, np.log([size["batched"][key] for size in sizes]), 1)[0]
        ratios[f"hessian_{suffix}_exponent"] = float(growth)
    missed = {rival: sum(not x[rival]["reached"] for x in frames) for rival in RIVALS}
    bounds = [f"{rival}_over_newton{x}" for rival in RIVALS if missed[rival] for x in ("", "_time")]
    method = METHOD + "".join(
        f" On {count} of {len(frames)} frames, {rival} never reached the goal, so its ratios are "
        "lower bounds."
        for rival, count in missed.items()
        if count
    )
    details = {"lower_bounds": bounds, "frames": frames, "sizes": sizes}
    return {"ratios": ratios, "method": method, **details}


def race(problem: Problem) -> dict[str, Any]:
    start = descend(
        problem.without_cache().loss, problem.without_cache().start(), WARM_START, MAX_STEP
    )[0]
    best = newton(
        problem.without_cache().loss, start, warm_start=0, tolerance=1e-9, max_step=MAX_STEP
    )
    goal = best.loss + GAP * (best.losses[0] - best.loss)
    needed = max(int(np.argmax(np.array(best.losses) <= goal)), 1)

    def by_newton(loss: Callable) -> list[float]:
        return list(
            newton(loss, start, warm_start=0, iterations=needed, max_step=MAX_STEP).losses[1:]
        )

    def by_descent(loss: Callable) -> list[float]:
        return descend(loss, start, MAX_ITERATIONS, MAX_STEP, goal)[1]

    result: dict[str, Any] = {"warm_start_loss": best.losses[0], "goal_loss": goal}
    methods: dict[str, Callable] = {"newton": by_newton, "descent": by_descent}
    methods["lbfgs"] = partial(_lbfgs, start, goal)
    for name, method in methods.items():
        fresh = problem.without_cache()
        fresh.loss(start.clone().requires_grad_())
        began, losses = time.perf_counter(), method(fresh.loss)
        result[name] = {
            "iterations": len(losses),
            "wall_s": time.perf_counter() - began,
            "loss": (losses or best.losses[:1])[-1],
            "reached": bool(losses) and losses[-1] <= goal,
        }
    return result


def _lbfgs(start: Tensor, goal: float, loss: Callable) -> list[float]:
    losses = []

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = value_and_gradient(loss, torch.tensor(x))
        return value, gradient.numpy()

    def record(intermediate_result: Any) -> None:
        losses.append(float(intermediate_result.fun))
        if losses[-1] <= goal:
            raise StopIteration

    options = {"maxiter": MAX_ITERATIONS, "ftol": 0.0, "gtol": 0.0}
    minimize(evaluate, start.numpy(), jac=True, method="L-BFGS-B", callback=record, options=options)
    return losses


def cost(cells: tuple[int, int, int]) -> dict[str, Any]:
    """Of one step and one Hessian, for the caterpillar with this mesh."""
    keys, source = read_scene(SIZED)
    body = keys.body.model_copy(update={"cells": cells})
    scene = build(keys.model_copy(update={"body": body}), source)
    note(f"A Hessian with {6 * np.prod(cells)} elements ...")
    x = torch.zeros(len(scene.segments), dtype=torch.float64)
    problem = Problem(scene, scene.start, x, [(goal, goal.target) for goal in scene.goals])
    loss = partial(problem.loss, order=2)
    tension = scene.muscles.tension(x.tanh() + 0.1)
    ways = {
        "batched": lambda: hessian(loss, x),
        "singly": lambda: hessian(loss, x, batch=1),
        "double_autograd": lambda: torch.autograd.functional.hessian(loss, x),
    }
    result: dict[str, Any] = {"elements": len(scene.world.body.volumes)}
    result["step_s"] = _best_s(lambda: problem.step.solve(tension))
    return result | {
        k: {"wall_s": _best_s(way), "bytes": _peak_bytes(way)} for k, way in ways.items()
    }


def _best_s(run: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)


def _peak_bytes(run: Callable[[], object]) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces every start and stop
    with profile(profile_memory=True) as recording:
        run()
    events = recording.profiler.kineto_results.events()
    changes = sorted((x.start_ns(), x.nbytes()) for x in events if x.name() == "[memory]")
    return int(np.cumsum([change for _, change in changes]).max())
