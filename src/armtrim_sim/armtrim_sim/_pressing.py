"""Presses the simulated arm's probe on a surface and slides it along, through `Loop.force`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim._arrays import Array, rms
from armtrim._force.guide import BANDWIDTH_RAD_S
from armtrim._force.yielding import RAMP_N_S
from armtrim._loop import Loop
from armtrim_sim._contact import ContactArm, Surface
from armtrim_sim._figures import Figures

SETTLE_S = 0.5
MAX_APPROACH_S, PRESS_S = 60.0, 1.0
STOP_S = 4.0
AIM_PERIOD_S = 0.01
DOWN = np.array([0.0, 0.0, -1.0])


def wipe(random: np.random.Generator, duration_s: float) -> Array:
    """A random looping path from rest to rest, (T, 3) every AIM_PERIOD_S, at about 3 cm/s."""
    time = np.arange(0.0, duration_s, AIM_PERIOD_S)[:, None, None]
    rate = 2 * np.pi * random.uniform([0.08, 0.18], [0.14, 0.3], (2, 2))
    phase = random.uniform(-np.pi, np.pi, (2, 2))
    velocity = (np.array([0.028, 0.014]) * np.cos(rate * time + phase)).sum(axis=-1)
    fade = np.sin(np.pi / 2 * np.minimum(np.minimum(time, duration_s - time), 0.5) / 0.5)[:, 0] ** 2
    path = AIM_PERIOD_S * np.cumsum(fade * velocity, axis=0)
    return np.column_stack([path, np.zeros(len(path))])


@dataclass(frozen=True, eq=False)
class Trace:
    """One row for each cycle."""

    time: Array
    state: np.ndarray
    sliding: np.ndarray
    force_n: Array  # MuJoCo's, along the pressing direction
    believed_n: Array  # the controller's
    tip: Array
    aimed: Array
    command: Array
    target_n: float
    fault: str | None

    @property
    def error_n(self) -> float:
        """RMS while it slides; infinite after a fault."""
        return np.inf if self.fault else float(rms(self.force_n[self.sliding] - self.target_n))

    @property
    def path_error_m(self) -> float:
        """RMS across the force, from the targets of one trailing time before."""
        rows = np.flatnonzero(self.sliding)
        late = round(2 / BANDWIDTH_RAD_S / (self.time[1] - self.time[0]))
        return float(rms(np.linalg.norm((self.tip[rows] - self.aimed[rows - late])[:, :2], axis=1)))

    @property
    def chatter_nm(self) -> float:
        return np.inf if self.fault else float(rms(np.diff(self.command[self.sliding], axis=0)))


class Bench:
    """One loop and one arm, a cycle at a time."""

    def __init__(self, loop: Loop, arm: ContactArm) -> None:
        self.loop, self.arm, self.time = loop, arm, 0.0
        self.sensor_on = True
        self.command: Array = np.zeros(0)
        self._rows: list[tuple] = []
        self._aimed, self._sliding = arm.tip, False

    def run(self, duration_s: float) -> None:
        loop, arm = self.loop, self.arm
        for _ in range(round(duration_s / arm.period_s)):
            if self.sensor_on:
                loop.force.sense(self.time, arm.sense())
            self.command = loop.step(self.time, arm.position[0], arm.velocity[0])
            believed = np.nan if (wrench := loop.force.wrench) is None else wrench[:3] @ DOWN
            forces = (-arm.contact_force @ DOWN, believed)
            row = (self.time, loop.force.state, self._sliding, *forces, arm.tip, self._aimed)
            self._rows.append((*row, self.command))
            arm.advance(self.command)
            self.time += arm.period_s

    def press(self, force_n: float, sensorless: bool = False) -> None:
        self.run(SETTLE_S)
        self.loop.force.start(sensorless=sensorless)
        self.loop.force.press(force_n * DOWN)
        while self.loop.force.state in ("zeroing", "approaching") and self.time < MAX_APPROACH_S:
            self.run(0.1)
        self.run(max(PRESS_S, 2 * force_n / RAMP_N_S))

    def slide(self, path: Array) -> Iterator[None]:
        """Yields after each target. It ends early on a fault."""
        start = self._rows[0][6]
        for offset in path:
            if self.loop.fault:
                break
            self._aimed, self._sliding = start + offset, True
            self.loop.force.aim(self._aimed)
            self.run(AIM_PERIOD_S)
            yield
        self._sliding = False

    def stop(self) -> None:
        self.loop.force.stop()
        deadline_s = self.time + STOP_S
        while self.loop.force.state != "off" and self.time < deadline_s:
            self.run(0.1)
        self.run(0.3)

    def trace(self, target_n: float) -> Trace:
        columns = [np.array(column) for column in zip(*self._rows, strict=True)]
        return Trace(*columns, target_n, self.loop.fault)  # type: ignore[call-arg, arg-type]


def demonstration(
    loop: Loop,
    seed: Sequence[int],
    force_n: float,
    slide_s: float,
    sensorless: bool = False,
    figures: Figures | None = None,
    stiffness_n_m: float | None = None,
) -> tuple[Trace, Surface]:
    """Press, slide and let go, on a surface and along a path that `seed` draws."""
    random = np.random.default_rng(seed)
    surface = Surface.drawn(random)
    surface = replace(surface, stiffness_n_m=stiffness_n_m or surface.stiffness_n_m)
    bench = Bench(loop, ContactArm(loop._robot, surface, figures, int(random.integers(2**31))))
    bench.press(force_n, sensorless)
    for _ in bench.slide(wipe(random, slide_s)):
        pass
    bench.stop()
    return bench.trace(force_n), surface
