"""One step of implicit Euler, as the minimum of an incremental potential, and its derivatives."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError
from armtrim_dynamics.complex_step.modes import linear_map
from armtrim_elastic.body import Body
from armtrim_elastic.contact import Contact, Friction, as_blocks
from armtrim_elastic.matrices import Solver, SparseOperator
from armtrim_elastic.obstacles import Pairs

MAX_ITERATIONS = 200
MAX_BACKTRACKS = 40
MAX_DOUBLINGS = 12
MAX_REGULARISATIONS = 40
STALL_ITERATIONS = 50  # After this many, the solver looks for buckling.
# This is a fraction of the body's size. After a Newton step this short, the error is its square.
TOLERANCE = 1e-8


class NotConverged(ArmtrimError):
    """The solver found no solution for a step."""


@dataclass(frozen=True, eq=False)
class World:
    """All that stays the same from step to step. The two dampings are Rayleigh's."""

    body: Body
    contact: Contact
    gravity: Array
    step_s: float
    mass_damping_per_s: float
    stiffness_damping_s: float


@dataclass(frozen=True, eq=False)
class State:
    """The nodes' positions and velocities, (N, 3) each, at one time."""

    time_s: float
    positions: Array
    velocities: Array


class _Iterate(NamedTuple):
    """Positions of the nodes, with their contact pairs.

    The energy is infinite or NaN if the body penetrates an obstacle or an element is inverted.
    """

    x: Array
    energy: float
    pairs: Pairs


class Step:
    """The step that starts from one state, for any muscle tension, (3, 3, E).

    Friction lags: it takes its normal forces from `state`, or from the positions `friction_from`
    at the step's end.

    Attributes:
        offsets: The obstacles' offsets at the step's end.
    """

    def __init__(self, world: World, state: State, friction_from: Array | None = None) -> None:
        body = world.body
        contact = world.contact
        h = world.step_s
        self._body = body
        self._contact = contact
        self._state = state
        self._step_s = h
        self._start_offsets = contact.offsets(state.time_s)
        self.offsets = contact.offsets(state.time_s + h)
        self._energy_rounding = 1e-14 * body.material.mu * body.volumes.sum()

        start = state.positions
        shifts = self.offsets - self._start_offsets
        if friction_from is None:
            self._friction = Friction(contact, start, self._start_offsets, start, shifts, h)
        else:
            self._friction = Friction(contact, friction_from, self.offsets, start, shifts, h)

        # Inertia, damping and gravity are d' A d / 2 - load' d, for the displacement d.
        self._start = torch.from_numpy(start)
        self._inertia = np.repeat(body.masses, 3)[body.band.unknowns] / h**2
        self._a_banded = body.strain_stiffness(self._start) * (world.stiffness_damping_s / h)
        self._a_banded[:, 0] += self._inertia * (1 + world.mass_damping_per_s * h)
        self._a_times = SparseOperator(body.band.to_sparse(self._a_banded), (-1, 3))
        self._load = torch.from_numpy(body.masses[:, None] * (state.velocities / h + world.gravity))

    def solve(self, tension: Tensor, guess: Array | None = None) -> Array:
        """Return the positions after the step, by Newton's method.

        `guess` is an earlier solution of the same step. Every iterate is clear of the obstacles,
        and has no inverted element.

        Raises:
            NotConverged: If no solution is found.
        """
        x = self._move_obstacles(tension) if guess is None else guess
        current = self._evaluate(x, tension, self.offsets)
        directions = self._friction.directions(x)
        for iteration in range(MAX_ITERATIONS):
            x = current.x
            gradient = self.gradient(torch.from_numpy(x), tension, current.pairs).numpy()
            solver = self._definite_solver(self.stiffness(x, tension, current.pairs, directions))
            move = -solver(gradient.ravel()).reshape(-1, 3)
            fraction = self._contact.safe_fraction(x, self.offsets, move)
            converged = fraction == 1 and np.abs(move).max() < TOLERANCE * self._body.mesh.size_m
            fraction, trial = self._backtrack(current, gradient, move, fraction, tension, converged)
            if converged:
                return trial.x
            if iteration >= STALL_ITERATIONS and fraction == 1 and self._buckles(trial, tension):
                fraction = self._extrapolate(x, move, tension, trial.energy)
                trial = self._evaluate(x + fraction * move, tension, self.offsets)
            directions = self._friction.predict_directions(x, fraction * move, directions)
            current = trial
        remaining = f"a node still moves {np.abs(move).max():.2g} m"
        raise self._failure(f"after {MAX_ITERATIONS} iterations {remaining}")

    def state_at(self, x: Array) -> State:
        """Return the state at the step's end, for the positions there."""
        velocities = (x - self._state.positions) / self._step_s
        return State(self._state.time_s + self._step_s, x, velocities)

    def gradient(self, x: Tensor, tension: Tensor, pairs: Pairs) -> Tensor:
        """Return the potential's gradient, (N, 3), which is zero at the solution."""
        total = self._a_times(x - self._start) - self._load + self._body.gradient(x, tension)
        if len(pairs.nodes):
            total = total + self._contact.gradient(pairs, x)
        if len(self._friction.nodes):
            total = total + self._friction.gradient(x)
        return total

    def stiffness(
        self, x: Array, tension: Tensor, pairs: Pairs, directions: Array | None = None
    ) -> Array:
        """Return the banded stiffness. Without friction's `directions`, it is the Hessian."""
        if directions is None:
            directions = self._friction.directions(x)
        band = self._body.band
        matrices = [self._contact.stiffness(pairs, x), self._friction.stiffness(x, directions)]
        nodes = np.concatenate([pairs.nodes, self._friction.nodes])
        total = band.assemble(band.slots(nodes), as_blocks(np.concatenate(matrices)))
        total += self._body.stiffness(torch.from_numpy(x), tension)
        total += self._a_banded
        return total

    def _evaluate(self, x: Array, tension: Tensor, offsets: Array) -> _Iterate:
        pairs = self._contact.pairs(x, offsets)
        if self._contact.intersects_a_box(x, offsets):
            return _Iterate(x, math.inf, pairs)
        displacement = torch.from_numpy(x) - self._start
        quadratic = ((self._a_times(displacement) / 2 - self._load) * displacement).sum()
        internal = float(quadratic + self._body.energy(torch.from_numpy(x), tension))
        energy = internal + self._contact.energy(pairs, x) + self._friction.energy(x)
        return _Iterate(x, energy, pairs)

    def _backtrack(
        self,
        current: _Iterate,
        gradient: Array,
        move: Array,
        fraction: float,
        tension: Tensor,
        converged: bool,
    ) -> tuple[float, _Iterate]:
        """Halve `fraction` until Armijo's condition holds, and return it with the new iterate.

        Once the solver has converged, any finite energy will do.
        """
        slope = np.vdot(gradient, move)
        for _ in range(MAX_BACKTRACKS):
            trial = self._evaluate(current.x + fraction * move, tension, self.offsets)
            required = current.energy + 1e-4 * fraction * slope
            if trial.energy <= required + self._energy_rounding + 1e-13 * abs(current.energy):
                return fraction, trial
            if converged and math.isfinite(trial.energy):
                return fraction, trial
            fraction /= 2
        raise self._failure("no move lowers its energy")

    def _buckles(self, iterate: _Iterate, tension: Tensor) -> bool:
        return self._body.band.cholesky(self.stiffness(iterate.x, tension, iterate.pairs)) is None

    def _extrapolate(self, x: Array, move: Array, tension: Tensor, lowest: float) -> float:
        """Double a move for as long as the energy stays the lowest, and return the multiple.

        A body that buckles leaves its saddle only slowly, since the stiffness has to be made
        positive.
        """
        multiple = 1.0
        for _ in range(MAX_DOUBLINGS):
            longer = 2 * multiple * move
            if self._contact.safe_fraction(x, self.offsets, longer) < 1:
                break
            energy = self._evaluate(x + longer, tension, self.offsets).energy
            if math.isnan(energy) or energy > lowest + self._energy_rounding:
                break
            multiple *= 2
            lowest = min(lowest, energy)
        return multiple

    def _definite_solver(self, matrix: Array) -> Solver:
        """Factorise a stiffness, after adding inertia, as a shorter step would, if it needs any."""
        for attempt in range(MAX_REGULARISATIONS):
            solver = self._body.band.cholesky(matrix)
            if solver is not None:
                return solver
            matrix[:, 0] += 3.0**attempt * self._inertia
        raise self._failure("its stiffness is not finite")

    def _move_obstacles(self, tension: Tensor) -> Array:
        """Bring the obstacles to their new places, and return the body pushed ahead of them."""
        x = self._state.positions
        offsets = self._start_offsets
        for _ in range(MAX_ITERATIONS):
            shifts = self.offsets - offsets
            if not shifts.any():
                return x
            pushed = self._push(x, offsets, shifts, tension)
            if pushed is None:
                break
            x, offsets = pushed
        blocked = self._contact.obstacles[int(np.abs(shifts).sum(axis=1).argmax())]
        raise self._failure(f"the body cannot get out of the way of '{blocked.name}'")

    def _push(
        self, x: Array, offsets: Array, shifts: Array, tension: Tensor
    ) -> tuple[Array, Array] | None:
        """Take as much of the obstacles' `shifts` as is safe, with the body's linear response.

        Returns:
            The new positions and offsets, or None if the body is stuck.
        """
        contact = self._contact
        pairs = contact.pairs(x, offsets)
        pushes = np.einsum("paibj,pj->pai", contact.stiffness(pairs, x), shifts[pairs.obstacle])
        force = np.zeros_like(x)
        np.add.at(force, pairs.nodes, pushes)
        solver = self._definite_solver(self.stiffness(x, tension, pairs))
        move = solver(force.ravel()).reshape(-1, 3)
        fraction = contact.safe_fraction(x, offsets, move, shifts)
        while fraction > 1e-9:
            trial_x = x + fraction * move
            trial_offsets = self.offsets - (1 - fraction) * shifts
            if math.isfinite(self._evaluate(trial_x, tension, trial_offsets).energy):
                return trial_x, trial_offsets
            fraction /= 2
        return None

    def _failure(self, cause: str) -> NotConverged:
        return NotConverged(f"the step from {self._state.time_s:.4g} s does not converge: {cause}")


class DifferentiableSolution:
    """A converged step, as a differentiable function of the tension.

    By the implicit function theorem, each correction x - K^-1 gradient(x), with the stiffness K
    frozen at the solution, makes one more order of derivative exact. So no iteration of the solver
    is ever differentiated.

    Attributes:
        solved: The positions that solve the step.
    """

    def __init__(self, world: World, step: Step, solved: Array, tension: Tensor) -> None:
        self.solved = solved
        self._body = world.body
        self._step = step
        self._tension = tension
        self._pairs = world.contact.pairs(solved, step.offsets)
        stiffness = step.stiffness(solved, tension, self._pairs)
        self._solver = world.body.band.cholesky(stiffness) or world.body.band.lu(stiffness)

    def positions(self, tension: Tensor, order: int) -> Tensor:
        """Return the positions, with derivatives by the tension that are exact up to `order`."""
        x = torch.from_numpy(self.solved)
        x = self._corrected(x, self._body.muscle_gradient(x, tension - self._tension))
        for _ in range(order - 1):
            x = self._corrected(x, self._step.gradient(x, tension, self._pairs))
        return x

    def _corrected(self, x: Tensor, gradient: Tensor) -> Tensor:
        return x - linear_map(gradient.reshape(-1), self._solver, self._solver).reshape(-1, 3)
