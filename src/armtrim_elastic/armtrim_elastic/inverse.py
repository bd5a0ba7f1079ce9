"""Inverse simulation: finds the activations that best meet the goals, and writes out the frames."""

import csv
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.files import spreadsheet_text
from armtrim_dynamics import Minimum, newton
from armtrim_dynamics.complex_step.modes import in_complex_step
from armtrim_elastic.goals import Goal
from armtrim_elastic.scene import Scene
from armtrim_elastic.step import DifferentiableSolution, NotConverged, State, Step

# These three are the settings of `newton` for a frame.
WARM_START = 2
TOLERANCE = 1e-3
MAX_STEP = 0.5
START_SHIFT = 0.5  # A search may start from drives that are shifted by this much of a segment.
FRAMES_FORMAT = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """The body at the end of a step.

    Attributes:
        time_s: The time since the start.
        positions: The nodes' positions, (N, 3).
        velocities: The nodes' velocities, (N, 3).
        activations: (segments,), between -1 (stretching) and 1 (shortening).
        contact_forces: Each obstacle's force on the body, without friction, (obstacles, 3).
        loss: The cost of the goals and the penalties. It is zero while no goal counts.
        iterations: The number of Newton iterations that the search for the activations took.
        converged: Whether that search converged. The physics of a frame always has.
    """

    time_s: float
    positions: Array
    velocities: Array
    activations: Array
    contact_forces: Array
    loss: float = 0.0
    iterations: int = 0
    converged: bool = True


class Problem:
    """One frame's loss, as a function of the drives. An activation is the tanh of its drive.

    Args:
        scene: The scene.
        state: The state that the frame's step starts from.
        drives: The last frame's drives, (segments,).
        targets: The goals that count, each with its target for this frame.
    """

    def __init__(
        self, scene: Scene, state: State, drives: Tensor, targets: list[tuple[Goal, Array]]
    ) -> None:
        self._scene = scene
        self._state = state
        self._last_drives = drives
        self._targets = targets
        tension = scene.muscles.tension(drives.tanh())
        self.step = Step(scene.world, state)
        self._guess = self.step.solve(tension)
        if state.time_s == 0:  # There is no earlier step for friction to lag behind.
            self.step = Step(scene.world, state, friction_from=self._guess)
            self._guess = self.step.solve(tension, self._guess)
        self._solutions = {drives.numpy().tobytes(): self._guess}
        self._differentiable: DifferentiableSolution | None = None

    def without_cache(self) -> "Problem":
        """Return the same problem, without the solutions that this one has cached."""
        return Problem(self._scene, self._state, self._last_drives, self._targets)

    def start(self) -> Tensor:
        """Return the best of the last drives, and of those shifted either way along their fibres.

        The shifted ones help because, while a body sticks, no derivative shows what a slip would
        gain.
        """
        last = self._last_drives
        candidates = [last]
        for shift in (-1, 1):
            rolled = self._scene.muscles.roll_along_fibres(last, shift)
            candidates.append(last.lerp(rolled, START_SHIFT))
        return min(candidates, key=lambda drives: float(self.loss(drives)))

    def positions(self, drives: Tensor) -> Array:
        """Return the positions after the step, for these drives.

        A solve starts from where the last derivative was taken, so that trials keep to one branch.
        """
        key = drives.detach().numpy().tobytes()
        if key not in self._solutions:
            tension = self._scene.muscles.tension(drives.detach().tanh())
            self._solutions[key] = self.step.solve(tension, self._guess)
        return self._solutions[key]

    def loss(self, drives: Tensor, order: int | None = None) -> Tensor:
        """Return the cost of the goals and the penalties, or infinity if the step has no solution.

        Its derivatives are exact up to `order`. By default that is 2 under a complex step, and 1
        elsewhere.
        """
        if order is None:
            order = 2 if in_complex_step() else 1
        try:
            solved = self.positions(drives)
        except NotConverged:
            return torch.tensor(math.inf, dtype=drives.dtype)
        if drives.requires_grad:
            x = self._differentiable_positions(drives, solved, order)
        else:
            x = torch.from_numpy(solved)
        v = (x - torch.from_numpy(self._state.positions)) / self._scene.world.step_s

        control = self._scene.control
        change = drives - self._last_drives
        total = control.effort * (drives * drives).mean() + control.rate * (change * change).mean()
        for goal, target in self._targets:
            weights = torch.from_numpy(np.where(np.isfinite(target), 1 / goal.within, 0.0))
            error = (goal.measure(x, v) - torch.from_numpy(np.nan_to_num(target))) * weights
            total = total + (error * error).sum()
        return total

    def _differentiable_positions(self, drives: Tensor, solved: Array, order: int) -> Tensor:
        tension = self._scene.muscles.tension(drives.tanh())
        if self._differentiable is None or self._differentiable.solved is not solved:
            self._differentiable = DifferentiableSolution(
                self._scene.world, self.step, solved, tension.detach()
            )
        self._guess = solved
        return self._differentiable.positions(tension, order)


def simulate(scene: Scene) -> Iterator[Frame]:
    """Yield the start, and then each frame as it is solved.

    Raises:
        ArmtrimError: If a step does not converge. The frames before it remain valid.
    """
    if not isinstance(scene, Scene):
        raise InputError(f"scene should come from load_scene; it is {type(scene).__name__}")
    yield _frame(scene, scene.start, torch.zeros(len(scene.segments), dtype=torch.float64))
    for _, frame in solved_frames(scene):
        yield frame


def solved_frames(scene: Scene) -> Iterator[tuple[Problem, Frame]]:
    """Yield each frame after the start, with the problem that was solved for it."""
    control = scene.control
    state = scene.start
    drives = torch.zeros(len(scene.segments), dtype=torch.float64)
    initial_values: dict[Goal, Array] = {}
    for _ in range(scene.steps):
        time_s = state.time_s + scene.world.step_s
        targets = []
        for goal in scene.goals:
            if not goal.is_active(time_s):
                continue
            if goal not in initial_values:
                x = torch.from_numpy(state.positions)
                v = torch.from_numpy(state.velocities)
                initial_values[goal] = goal.measure(x, v).numpy()
            targets.append((goal, goal.target_at(time_s, initial_values[goal])))

        problem = Problem(scene, state, drives, targets)
        minimum = None
        if targets:
            minimum = newton(
                problem.loss,
                problem.start(),
                warm_start=WARM_START,
                iterations=control.iterations,
                tolerance=TOLERANCE,
                max_step=MAX_STEP,
            )
            drives = minimum.x
        else:  # This is the minimum of the penalties alone.
            drives = drives * control.rate / (control.rate + control.effort)
        state = problem.step.state_at(problem.positions(drives))
        yield problem, _frame(scene, state, drives, minimum)


def _frame(scene: Scene, state: State, drives: Tensor, minimum: Minimum | None = None) -> Frame:
    contact = scene.world.contact
    pairs = contact.pairs(state.positions, contact.offsets(state.time_s))
    forces = np.zeros((len(contact.obstacles), 3))
    np.add.at(forces, pairs.obstacle, contact.forces(pairs, state.positions))
    frame = Frame(
        time_s=state.time_s,
        positions=state.positions.copy(),
        velocities=state.velocities.copy(),
        activations=drives.tanh().numpy(),
        contact_forces=forces,
    )
    if minimum is None:
        return frame
    return replace(
        frame, loss=minimum.loss, iterations=minimum.iterations, converged=minimum.converged
    )


def activations_csv(scene: Scene, frames: Sequence[Frame]) -> str:
    """Return the text of `activations.csv`, with a row for each frame."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time", *map(spreadsheet_text, scene.segments)])
    for frame in frames:
        writer.writerow([f"{frame.time_s:.9g}", *frame.activations.tolist()])
    return text.getvalue()


def frames_npz(scene: Scene, frames: Sequence[Frame]) -> bytes:
    """Return the content of `frames.npz`: the elements, and each field of `Frame` over time."""
    arrays: dict[str, Any] = {"format": FRAMES_FORMAT, "elements": scene.world.body.mesh.elements}
    for field in fields(Frame):
        arrays[field.name] = np.array([getattr(frame, field.name) for frame in frames])
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def summary(scene: Scene, frames: Sequence[Frame]) -> dict:
    """Return the main results of a run, under the keys that `armtrim elastic --json` prints."""
    body = scene.world.body
    positions = np.array([frame.positions for frame in frames])
    centres = np.average(positions, axis=1, weights=body.masses)
    travel = centres[-1] - centres[0]
    body_length = np.ptp(body.mesh.nodes, axis=0).max()

    turn_rad = 0.0
    for before, after in itertools.pairwise(positions - centres[:, None]):
        rotation = Rotation.align_vectors(after, before, body.masses)[0]
        turn_rad += rotation.as_rotvec()[2]

    least_volume = min((body.mesh.volumes(x) / body.volumes).min() for x in positions)
    forces = np.linalg.norm([frame.contact_forces for frame in frames[1:]], axis=2)
    names = [obstacle.name for obstacle in scene.world.contact.obstacles]
    return {
        "steps": len(frames) - 1,
        "elements": len(body.volumes),
        "segments": len(scene.segments),
        "travel_m": travel.tolist(),
        "travel_lengths": float(np.linalg.norm(travel) / body_length),
        "rise_m": float((centres[:, 2] - centres[0, 2]).max()),
        "turn_rad": float(turn_rad),
        "least_volume": float(least_volume),
        "peak_force_n": dict(zip(names, forces.max(axis=0).tolist(), strict=True)),
        "unconverged_frames": sum(not frame.converged for frame in frames),
    }
