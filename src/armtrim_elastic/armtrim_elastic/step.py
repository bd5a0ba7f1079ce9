"""One step of implicit Euler, as the minimum of an incremental potential, and its derivatives."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError
from armtrim_dynamics.complex_step.sweep import linear_map
from armtrim_elastic.body import Body, Linear, Solver
from armtrim_elastic.contact import Contact, Friction, as_blocks
from armtrim_elastic.obstacles import Pairs

MAX_ITERATIONS = 200
STALLED = 50  # iterations
SETTLED = 1e-8  # of the body's size: after a Newton step this short, the error is its square


class NotConverged(ArmtrimError):
    pass


@dataclass(frozen=True, eq=False)
class World:
    body: Body
    contact: Contact
    gravity: Array
    step_s: float
    mass_damping_per_s: float
    stiffness_damping_s: float


@dataclass(frozen=True, eq=False)
class State:
    time_s: float
    positions: Array
    velocities: Array


class Step:
    """Tensions are (3, 3, E), from `Muscles`."""

    def __init__(self, world: World, state: State, pressed: Array | None = None) -> None:
        """Friction lags: it takes its normal forces from `state`, or from these positions."""
        body, contact, h = world.body, world.contact, world.step_s
        self._body, self._contact, self._state, self._step_s = body, contact, state, h
        self._before, self.offsets = (contact.offsets(state.time_s + t) for t in (0, h))
        lagged = (state.positions, self._before) if pressed is None else (pressed, self.offsets)
        self._friction = Friction(contact, *lagged, state.positions, self.offsets - self._before, h)
        # Inertia, gravity and damping are a quadratic in the travel.
        self._masses = np.repeat(body.masses, 3)[body.band.unknowns] / h**2
        self._start = torch.from_numpy(state.positions)
        self._matrix = body.strain_stiffness(self._start) * (world.stiffness_damping_s / h)
        self._matrix[:, 0] += self._masses * (1 + world.mass_damping_per_s * h)
        self._drag = Linear(body.band.sparse(self._matrix), -1, 3)
        self._drive = torch.from_numpy(
            body.masses[:, None] * (state.velocities / h + world.gravity)
        )

    def solve(self, tension: Tensor, guess: Array | None = None) -> Array:
        """The positions after the step. `guess` is an earlier solution of it.

        Every iterate is clear of the obstacles, and has no inverted element.
        """
        x = self._make_way(tension) if guess is None else guess
        energy, pairs = self._energy(x, tension, self.offsets)
        directions = self._friction.directions(x)
        rounding = 1e-14 * self._body.material.mu * self._body.volumes.sum()
        for iteration in range(MAX_ITERATIONS):
            gradient = self.gradient(torch.from_numpy(x), tension, pairs).numpy()
            solver = self._definite(self.stiffness(x, tension, pairs, directions))
            move = -solver(gradient.ravel()).reshape(-1, 3)
            share = self._contact.free_share(x, self.offsets, move, 0 * self.offsets)
            settled = share == 1 and np.abs(move).max() < SETTLED * self._body.mesh.size_m
            for _ in range(40):
                lower, pairs = self._energy(trial := x + share * move, tension, self.offsets)
                promised = 1e-4 * share * np.vdot(gradient, move)
                if lower <= energy + promised + rounding + 1e-13 * abs(energy):
                    break
                if settled and math.isfinite(lower):
                    break
                share /= 2
            else:
                raise self._failure("no move lowers its energy")
            stalled = iteration >= STALLED and share == 1 and not settled
            if stalled and not self._body.band.cholesky(self.stiffness(trial, tension, pairs)):
                share = self._farther(x, move, tension, lower, rounding)
                lower, pairs = self._energy(trial := x + share * move, tension, self.offsets)
            directions = self._friction.predicted(x, share * move, directions)
            x, energy = trial, lower
            if settled:
                return x
        still = f"a node still moves {np.abs(move).max():.2g} m"
        raise self._failure(f"after {MAX_ITERATIONS} iterations {still}")

    def _farther(self, x: Array, move: Array, tension: Tensor, least: float, slack: float) -> float:
        """How many times over to take a move. A body that buckles leaves its saddle only slowly,
        since the stiffness has to be made positive."""
        share = 1.0
        for _ in range(12):
            longer = 2 * share * move
            if self._contact.free_share(x, self.offsets, longer, 0 * self.offsets) < 1:
                break
            if not (energy := self._energy(x + longer, tension, self.offsets)[0]) <= least + slack:
                break
            share, least = 2 * share, min(least, energy)
        return share

    def state_at(self, x: Array) -> State:
        velocities = (x - self._state.positions) / self._step_s
        return State(self._state.time_s + self._step_s, x, velocities)

    def _energy(self, x: Array, tension: Tensor, offsets: Array) -> tuple[float, Pairs]:
        """Infinite or NaN where the body penetrates or inverts."""
        pairs = self._contact.pairs(x, offsets)
        if self._contact.cuts_a_box(x, offsets):
            return math.inf, pairs
        travel = torch.from_numpy(x) - self._start
        inertia = ((self._drag(travel) / 2 - self._drive) * travel).sum()
        inner = float(inertia + self._body.energy(torch.from_numpy(x), tension))
        return inner + self._contact.energy(pairs, x) + self._friction.energy(x), pairs

    def gradient(self, x: Tensor, tension: Tensor, pairs: Pairs) -> Tensor:
        total = self._drag(x - self._start) - self._drive + self._body.gradient(x, tension)
        if len(pairs.nodes):
            total = total + self._contact.gradient(pairs, x)
        return total + self._friction.gradient(x) if len(self._friction.nodes) else total

    def stiffness(
        self, x: Array, tension: Tensor, pairs: Pairs, directions: Array | None = None
    ) -> Array:
        """As a band. Without `directions` for friction, it is the energy's Hessian."""
        band, friction = self._body.band, self._friction
        rubbing = friction.stiffness(
            x, friction.directions(x) if directions is None else directions
        )
        blocks = as_blocks(np.concatenate([self._contact.stiffness(pairs, x), rubbing]))
        total = band.assemble(band.slots(np.concatenate([pairs.nodes, friction.nodes])), blocks)
        total += self._body.stiffness(torch.from_numpy(x), tension)
        total += self._matrix
        return total

    def _definite(self, matrix: Array) -> Solver:
        """More inertia, as a shorter step would give, makes any stiffness positive."""
        for attempt in range(40):
            if solver := self._body.band.cholesky(matrix):
                return solver
            matrix[:, 0] += 3.0**attempt * self._masses
        raise self._failure("its stiffness is not finite")

    def _make_way(self, tension: Tensor) -> Array:
        """Brings the obstacles to their new places, pushing the body ahead of them."""
        contact, x, offsets = self._contact, self._state.positions, self._before
        for _ in range(MAX_ITERATIONS):
            shifts, move = self.offsets - offsets, np.zeros_like(x)
            if not shifts.any():
                return x
            pairs = contact.pairs(x, offsets)
            push = np.einsum("paibj,pj->pai", contact.stiffness(pairs, x), shifts[pairs.obstacle])
            np.add.at(move, pairs.nodes, push)
            solver = self._definite(self.stiffness(x, tension, pairs))
            move = solver(move.ravel()).reshape(-1, 3)
            share = contact.free_share(x, offsets, move, shifts)
            while share > 1e-9:
                trial = (x + share * move, self.offsets - (1 - share) * shifts)
                if math.isfinite(self._energy(trial[0], tension, trial[1])[0]):
                    x, offsets = trial
                    break
                share /= 2
            else:
                break
        blocked = contact.obstacles[int(np.abs(shifts).sum(axis=1).argmax())].name
        raise self._failure(f"the body cannot get out of the way of '{blocked}'")

    def _failure(self, cause: str) -> NotConverged:
        return NotConverged(f"the step from {self._state.time_s:.4g} s does not converge: {cause}")


class Solution:
    """A converged step, as a differentiable function of the tension.

    By the implicit function theorem, each correction x - K^-1 gradient(x), with the stiffness K
    frozen at the solution, makes one more order of derivative exact. So no iteration of the solver
    is ever differentiated.
    """

    def __init__(self, world: World, step: Step, x: Array, tension: Tensor) -> None:
        self._body, self._step = world.body, step
        self._x, self._tension = torch.from_numpy(x), tension
        self._pairs = world.contact.pairs(x, step.offsets)
        stiffness, band = step.stiffness(x, tension, self._pairs), world.body.band
        self._solver = band.cholesky(stiffness) or band.lu(stiffness)

    def positions(self, tension: Tensor, order: int) -> Tensor:
        x = self._corrected(self._x, self._body.muscle_gradient(self._x, tension - self._tension))
        for _ in range(order - 1):
            x = self._corrected(x, self._step.gradient(x, tension, self._pairs))
        return x

    def _corrected(self, x: Tensor, gradient: Tensor) -> Tensor:
        return x - linear_map(gradient.reshape(-1), self._solver, self._solver).reshape(-1, 3)
