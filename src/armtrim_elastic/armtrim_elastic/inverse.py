"""Inverse simulation: frame by frame, the activations that best meet the goals."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_dynamics import Minimum, newton
from armtrim_dynamics.complex_step.sweep import is_stepping
from armtrim_elastic.scene import Goal, Scene
from armtrim_elastic.step import NotConverged, Solution, State, Step

WARM_START = 2
TOLERANCE = 1e-3
MAX_STEP = 0.5
SLIDE = 0.5  # of a segment


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    """The body at the end of a step.

    Attributes:
        time_s: From the start.
        positions: Of the nodes, (N, 3). So are `velocities`.
        activations: (segments,), between -1 (stretching) and 1 (shortening).
        contact_forces: On the body from each obstacle, without friction: (obstacles, 3).
        loss: Of the goals and the penalties; zero while no goal counts.
        iterations: Newton's, on the activations.
        converged: Whether those sufficed. The physics of a frame has always converged.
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
    """One frame's loss, as a function of the drives. An activation is the tanh of its drive."""

    def __init__(
        self, scene: Scene, state: State, drives: Tensor, aims: list[tuple[Goal, Array]]
    ) -> None:
        self._scene, self._state, self.drives, self._aims = scene, state, drives, aims
        tension = scene.muscles.tension(drives.tanh())
        self.step = Step(scene.world, state)
        self._guess = self.step.solve(tension)
        if state.time_s == 0:  # there is no earlier step for friction to lag behind
            self.step = Step(scene.world, state, pressed=self._guess)
            self._guess = self.step.solve(tension, self._guess)
        self._solved = {drives.numpy().tobytes(): self._guess}
        self._linearised: tuple[Array, Solution] | None = None

    def afresh(self) -> "Problem":
        """The same problem, with nothing remembered."""
        return Problem(self._scene, self._state, self.drives, self._aims)

    def start(self) -> Tensor:
        """The best of the last frame's drives, and of those slid either way along their fibres.
        While a body sticks, no derivative shows what a slip would gain."""
        muscles, last = self._scene.muscles, self.drives
        slid = (last.lerp(muscles.passed_on(last, places), SLIDE) for places in (-1, 1))
        return min((last, *slid), key=lambda drives: float(self.loss(drives)))

    def positions(self, drives: Tensor) -> Array:
        """Solves start from where the last derivative was taken, so trials keep to a branch."""
        if (key := drives.detach().numpy().tobytes()) not in self._solved:
            tension = self._scene.muscles.tension(drives.detach().tanh())
            self._solved[key] = self.step.solve(tension, self._guess)
        return self._solved[key]

    def loss(self, drives: Tensor, order: int = 0) -> Tensor:
        """Infinite where the step has no solution. Its derivatives are exact up to `order`, which
        is by default the second under a complex step, and else the first."""
        order = order or 1 + is_stepping()
        try:
            solved = self.positions(drives)
        except NotConverged:
            return torch.tensor(math.inf, dtype=drives.dtype)
        x, activations, world = torch.from_numpy(solved), drives.tanh(), self._scene.world
        if drives.requires_grad:
            tension = self._scene.muscles.tension(activations)
            if self._linearised is None or self._linearised[0] is not solved:
                self._linearised = (solved, Solution(world, self.step, solved, tension.detach()))
            x, self._guess = self._linearised[1].positions(tension, order), solved
        v, control = (
            (x - torch.from_numpy(self._state.positions)) / world.step_s,
            self._scene._control,
        )
        change = drives - self.drives
        total = control.effort * (drives * drives).mean() + control.rate * (change * change).mean()
        for goal, aim in self._aims:
            weights = torch.from_numpy(np.isfinite(aim) / goal.within)
            error = (goal.measure(x, v) - torch.from_numpy(np.nan_to_num(aim))) * weights
            total = total + (error * error).sum()
        return total


def simulate(scene: Scene) -> Iterator[Frame]:
    """Yields the start, and then each frame as it is solved.

    Raises:
        ArmtrimError: If a step does not converge. The frames before it stand.
    """
    if not isinstance(scene, Scene):
        raise InputError(f"scene should come from load_scene; it is {type(scene).__name__}")
    yield _frame(scene, scene.start, torch.zeros(len(scene.segments), dtype=torch.float64))
    yield from (frame for _, frame in solved_frames(scene))


def solved_frames(scene: Scene) -> Iterator[tuple[Problem, Frame]]:
    state, drives = scene.start, torch.zeros(len(scene.segments), dtype=torch.float64)
    control, origins = scene._control, {}
    for _ in range(scene.steps):
        time_s = state.time_s + scene.world.step_s
        active = [goal for goal in scene.goals if goal.is_active(time_s)]
        for goal in (goal for goal in active if goal not in origins):
            now = map(torch.from_numpy, (state.positions, state.velocities))
            origins[goal] = goal.measure(*now).numpy()
        problem = Problem(scene, state, drives, [(x, x.aim(time_s, origins[x])) for x in active])
        found = None
        if active:
            found = newton(
                problem.loss, problem.start(), warm_start=WARM_START,
                iterations=control.iterations, tolerance=TOLERANCE, max_step=MAX_STEP,
            )  # fmt: skip
            drives = found.x
        else:  # the minimum of the penalties alone
            drives = drives * control.rate / (control.rate + control.effort)
        state = problem.step.state_at(problem.positions(drives))
        yield problem, _frame(scene, state, drives, found)


def _frame(scene: Scene, state: State, drives: Tensor, found: Minimum | None = None) -> Frame:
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
    if found is None:
        return frame
    return replace(frame, loss=found.loss, iterations=found.iterations, converged=found.converged)


# MERGED: What is kept of a run.

FORMAT = 1


def activations_csv(scene: Scene, frames: Sequence[Frame]) -> str:
    text = io.StringIO()
    rows = ([f"{frame.time_s:.9g}", *frame.activations.tolist()] for frame in frames)
    csv.writer(text, lineterminator="\n").writerows([["time", *scene.segments], *rows])
    return text.getvalue()


def frames_npz(scene: Scene, frames: Sequence[Frame]) -> bytes:
    content = io.BytesIO()
    arrays = {key: np.array([vars(frame)[key] for frame in frames]) for key in vars(frames[0])}
    np.savez(content, format=FORMAT, elements=scene.world.body.mesh.elements, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def summary(scene: Scene, frames: Sequence[Frame]) -> dict:
    body, obstacles = scene.world.body, scene.world.contact.obstacles
    positions = np.array([frame.positions for frame in frames])
    centres = np.average(positions, axis=1, weights=body.masses)
    length = np.ptp(body.mesh.nodes, axis=0).max()
    arms = positions - centres[:, None]
    turns = map(Rotation.align_vectors, arms[1:], arms[:-1], [body.masses] * (len(arms) - 1))
    forces = np.linalg.norm([frame.contact_forces for frame in frames[1:]], axis=2).max(axis=0)
    return {
        "steps": len(frames) - 1,
        "elements": len(body.volumes),
        "segments": len(scene.segments),
        "travel_m": (centres[-1] - centres[0]).tolist(),
        "travel_lengths": float(np.linalg.norm(centres[-1] - centres[0]) / length),
        "rise_m": float((centres[:, 2] - centres[0, 2]).max()),
        "turn_rad": float(sum(turn[0].as_rotvec()[2] for turn in turns)),
        "least_volume": float(min((body.mesh.volumes(x) / body.volumes).min() for x in positions)),
        "peak_force_n": {x.name: float(force) for x, force in zip(obstacles, forces, strict=True)},
        "unconverged_frames": sum(not frame.converged for frame in frames),
    }
