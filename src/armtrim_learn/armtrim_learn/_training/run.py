"""One training run: its clock, its curve and its checkpoints."""

import contextlib
import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from armtrim._arrays import Array, rms
from armtrim._model.actor import Actor, to_policy
from armtrim._model.labels import Purpose
from armtrim._model.observation import KINDS, columns
from armtrim._model.version import Version
from armtrim._model.version_files import encode
from armtrim._robot.robot import Robot
from armtrim_learn._training.checkpoint import Checkpoint
from armtrim_learn._training.ddpg import Learner
from armtrim_learn._training.environment import Environment

ARMS = 192
MOTIONS_PER_MINUTE, MOTIONS, STEPS_PER_MINUTE = 72, (6, 150), 3000
CURVE_POINTS = 50
CHECKPOINT_S = 30.0
GAIN_AIMED_AT = 0.25  # the checks allow twice this
_GAIN_ROWS, _GAIN_NUDGE = 48, 0.5


@dataclass(frozen=True)
class Settings:
    minutes: float = 5.0
    steps: int | None = None  # in place of the minutes
    seed: int = 0
    kind: str = "feedforward"
    twin_critics: bool = False

    @property
    def motions(self) -> int:
        """A longer run needs more of them, and can afford them."""
        minutes = self.steps / STEPS_PER_MINUTE if self.steps else self.minutes
        return int(np.clip(MOTIONS_PER_MINUTE * minutes, *MOTIONS))

    def checkpoint_name(self, robot: Robot, active: Version) -> str:
        """Only a run of the same model, profile and settings finds it."""
        described = [repr(self).encode(), robot._profile.model_dump_json().encode()]
        digest = hashlib.sha256(b"\0".join([*described, *encode(active).values()]))
        return f"{digest.hexdigest()[:16]}.npz"


class Point(NamedTuple):
    steps: float
    seconds: float
    rms_rad: float  # of the twins that get no exploration noise, since the last point
    failures: float  # episodes that broke a limit or collided, likewise


class Run:
    """With a `checkpoint`, it goes on from that file, and saves there now and then."""

    def __init__(
        self,
        robot: Robot,
        active: Version,
        settings: Settings,
        checkpoint: Path | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        torch.set_num_threads(1)  # networks this small gain nothing from more, and runs repeat
        self._robot, self._active, self._settings, self._clock = robot, active, settings, clock
        seed = (settings.seed, 1)
        self.environment = Environment(robot, active, ARMS, seed, settings.kind, settings.motions)
        self.learner = Learner(self.environment, settings.seed, settings.twin_critics)
        if KINDS[settings.kind]:
            self.learner.penalty = self._excess_gain
        self._checkpoint = Checkpoint(checkpoint) if checkpoint else None
        self.curve: list[Point] = []
        if self._checkpoint and self._checkpoint.path.exists():
            rows = self._checkpoint.restore(self.learner, len(Point._fields))
            self.curve = [Point(*row) for row in rows.tolist()]
            self.environment.reset(np.random.default_rng([*seed, self.learner.updates]))
            self.learner.resume(self.learner.scales, self.learner.updates)
        self.steps, self.seconds = self.curve[-1][:2] if self.curve else (0.0, 0.0)
        self._squares: list[Array] = []
        self._failures = 0

    @property
    def done(self) -> float:
        steps, minutes = self._settings.steps, self._settings.minutes
        return self.steps / steps if steps else self.seconds / (60 * minutes)

    def learn(
        self, report: Callable[[float], None] = lambda share: None, until: float = 1.0
    ) -> None:
        """Up to that share. Ctrl-C is raised once the step in hand is done and saved."""
        saved_s = self.seconds
        with _interrupts_deferred() as interrupted:
            while (done := self.done) < until and not interrupted:
                began = self._clock()
                self._failures += self.learner.step(done)
                self._squares.append(rms(self.environment.last_error[: self.learner.quiet]))
                self.steps, self.seconds = self.steps + 1, self.seconds + self._clock() - began
                if int(self.done * CURVE_POINTS) > int(done * CURVE_POINTS):
                    self._mark()
                if self.seconds - saved_s > CHECKPOINT_S:
                    saved_s = self.seconds
                    self._save()
                report(min(self.done, 1.0))
            self._save()  # at the end too: the checks take a while

    def version(self) -> Version:
        robot, settings, active = self._robot, self._settings, self._active
        actor = Actor(
            **self.learner.weights().weights, purpose=Purpose.trained(robot, settings.kind)
        )
        method = "TD3" if settings.twin_critics else "DDPG"
        return replace(
            active,
            policy=to_policy(actor, robot.joints),
            arm=active.arm if self.environment.identified else "simulated",
            made_by=f"{method}, {settings.kind}, seed {settings.seed}",
        )

    def _mark(self) -> None:
        if self._squares:
            error = float(rms(np.array(self._squares)))
            self.curve.append(Point(self.steps, self.seconds, error, self._failures))
            self._squares, self._failures = [], 0

    def _save(self) -> None:
        self._mark()
        if self._checkpoint and self.curve:
            self._checkpoint.save(self.learner, np.array(self.curve))

    def _excess_gain(self, actor: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
        """Left alone, a reactive actor raises the feedback's gain until the arm buzzes."""
        twins, (_, spread, unit) = self.environment, self.learner.scales
        place, state = columns(twins.kind, len(unit)), state[:, :_GAIN_ROWS]
        nudged, per_gain = [state], []
        for name, own in (("error", twins.stiffness), ("error_rate", twins.damping)):
            column = torch.from_numpy(twins.views[0] == place[name][0])
            nudged.append(
                state
                + _GAIN_NUDGE * torch.nn.functional.pad(column, (0, state.shape[-1] - len(column)))
            )
            per_gain.append(np.maximum(own, 1e-6) * _GAIN_NUDGE * spread[place[name]] / unit)
        still, *answers = actor(torch.cat(nudged, 1)).chunk(3, 1)
        sizes = torch.tensor(np.array(per_gain), dtype=torch.float32)[..., None, None]
        gains = (torch.stack(answers) - still).abs() / sizes
        return (gains - GAIN_AIMED_AT).relu().mean()


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[list[int]]:
    """Yields the signals that came. A step cut short would leave the networks half updated."""
    came: list[int] = []
    ours = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if ours else ()
    raising = [n for n in numbers if signal.getsignal(n) is signal.default_int_handler]
    for number in raising:
        signal.signal(number, lambda number, frame: came.append(number))
    try:
        yield came
    finally:
        for number in raising:
            signal.signal(number, signal.default_int_handler)
    if came:
        raise KeyboardInterrupt
