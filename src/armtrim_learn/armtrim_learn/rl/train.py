"""One training run: its clock, its curve and its checkpoints."""

import contextlib
import hashlib
import io
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array, rms
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE, read_bytes, unpack_arrays, write_atomically
from armtrim.model.onnx_graph import Actor, to_policy
from armtrim.model.policy import KINDS, Purpose, columns
from armtrim.model.version import Version, encode
from armtrim.robot.robot import Robot
from armtrim_learn.rl.ddpg import Learner, Scales
from armtrim_learn.rl.environment import Environment

# MERGED: A learner's networks, optimisers and progress, as plain arrays. The replay buffer refills.

FORMAT = 1
MAX_BYTES = 32 * MEGABYTE


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path

    def save(self, learner: Learner, curve: Array) -> None:
        arrays: dict[str, Any] = {
            name: tensor.numpy() for name, tensor in _tensors(learner).items()
        }
        arrays.update(learner.scales._asdict(), format=FORMAT, updates=learner.updates, curve=curve)
        content = io.BytesIO()
        np.savez(content, **arrays)
        write_atomically(self.path, content.getvalue())

    def restore(self, learner: Learner, columns: int) -> Array:
        """Into a learner like the one that was saved. Returns the curve so far."""
        saved, tensors = self._read(), _tensors(learner)
        if saved.get("format", np.zeros(0)).tolist() != FORMAT:
            raise self._refusal(f"is not a checkpoint of format {FORMAT}")
        curve = saved.get("curve", np.zeros(0))
        needed = {**tensors, **learner.scales._asdict(), "updates": np.zeros(())}
        needed["curve"] = np.zeros((max(curve.size // columns, 1), columns))
        for name, like in needed.items():
            found = saved.get(name)
            if found is None or found.shape != tuple(like.shape) or found.dtype.kind not in "fi":
                raise self._refusal(f"has no '{name}' of the shape {tuple(like.shape)}")
            if not np.isfinite(found).all():
                raise self._refusal(f"has a '{name}' that is not finite")
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(saved[name].astype(float)))
        learner.resume(Scales(*(saved[name] for name in Scales._fields)), int(saved["updates"]))
        return curve

    def _read(self) -> dict[str, np.ndarray]:
        content = read_bytes(self.path, MAX_BYTES)
        try:
            return unpack_arrays(content, MAX_BYTES)
        except InputError as error:
            raise self._refusal(str(error)) from None

    def _refusal(self, cause: str) -> InputError:
        return error_at(self.path, None, f"{cause}; --no-resume starts afresh")


def _tensors(learner: Learner) -> dict[str, torch.Tensor]:
    """They share their memory with the learner."""
    tensors = {
        **learner.networks.state_dict(prefix="networks."),
        **learner.targets.state_dict(prefix="targets."),
    }
    for name, optimiser in learner.optimisers.items():
        for index, parameter in enumerate(optimiser.param_groups[0]["params"]):
            state = optimiser.state[parameter]
            if not state:  # Adam makes these at its first step
                zeros = torch.zeros_like(parameter)
                state.update(step=torch.zeros(()), exp_avg=zeros, exp_avg_sq=zeros.clone())
            tensors.update({f"adam.{name}.{index}.{key}": value for key, value in state.items()})
    return tensors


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
        described = [repr(self).encode(), robot.profile.model_dump_json().encode()]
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
