"""One training run of a residual policy: its settings, its clock and its learning curve."""

import contextlib
import hashlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array, rms
from armtrim.logs.log import Log
from armtrim.model.onnx_graph import Actor, to_policy
from armtrim.model.policy import KINDS, Purpose
from armtrim.model.version import Version, encode
from armtrim.robot.robot import Robot
from armtrim_learn.rl.checkpoint import Checkpoint
from armtrim_learn.rl.ddpg import Learner
from armtrim_learn.rl.environment import Environment
from armtrim_learn.rl.logged_arm import LoggedArm
from armtrim_learn.rl.logs import unbroken_runs

ARMS = 192
LOGGED_ARMS = 64  # A fitted twin costs more to step.
MOTIONS_PER_MINUTE = 72
MIN_MOTIONS = 6
MAX_MOTIONS = 150
STEPS_PER_MINUTE = 3000  # roughly; it only sets the number of motions for a run of so many steps
CURVE_POINTS = 50
CHECKPOINT_S = 30.0
# The feedback gain that a reactive policy may add unpunished, over the controller's own. The
# acceptance checks allow twice this.
FREE_ADDED_GAIN = 0.25
_GAIN_ROWS = 48  # of a batch, at which that gain is measured
_GAIN_PERTURBATION = 0.5  # in standard deviations of the observation


@dataclass(frozen=True)
class Settings:
    """What the user chooses about a run.

    Attributes:
        minutes: How long it lasts.
        steps: A number of steps to take, in place of the minutes.
        seed: Of the motions, the twins and the networks.
        kind: "feedforward", or "reactive" for a policy that also sees the tracking error.
        twin_critics: Use TD3's two critics, in place of DDPG's one.
    """

    minutes: float = 5.0
    steps: int | None = None
    seed: int = 0
    kind: str = "feedforward"
    twin_critics: bool = False

    @property
    def motions(self) -> int:
        """The number of motions to train on. A longer run needs more, and can afford them."""
        minutes = self.steps / STEPS_PER_MINUTE if self.steps else self.minutes
        return int(np.clip(MOTIONS_PER_MINUTE * minutes, MIN_MOTIONS, MAX_MOTIONS))

    def checkpoint_name(self, robot: Robot, active: Version, logs: Sequence[Log] = ()) -> str:
        """Return a file name that only a run of the same model, arm, logs and settings finds."""
        parts = [repr(self).encode(), robot.profile.model_dump_json().encode()]
        parts += encode(active).values()
        parts += [hashlib.sha256(log.position.tobytes()).digest() for log in logs]
        digest = hashlib.sha256(b"\0".join(parts))
        return f"{digest.hexdigest()[:16]}.npz"


class CurvePoint(NamedTuple):
    """A point of the learning curve. Its error and failures are those since the last point."""

    steps: float
    seconds: float
    rms_rad: float  # of the twins that get no exploration noise
    failures: float  # episodes that broke a limit or collided


class TrainingRun:
    """Trains a residual policy on twins of the active version's arm.

    With a `logged` arm, the twins follow its logs' references on top of a basis layer, and the
    logs' own transitions are mixed into every batch.

    With a `checkpoint`, it goes on from that file if there is one, and saves there now and then.

    Attributes:
        curve: The learning curve so far.
        steps: The steps taken, those before a resumption included.
        seconds: The time that they took.
    """

    def __init__(
        self,
        robot: Robot,
        active: Version,
        settings: Settings,
        checkpoint: Path | None = None,
        clock: Callable[[], float] = time.monotonic,
        logged: LoggedArm | None = None,
    ) -> None:
        torch.set_num_threads(1)  # Networks this small gain nothing from more, and runs repeat.
        self._robot = robot
        self._active = active
        self._settings = settings
        self._clock = clock
        seed = (settings.seed, 1)
        self._logged = logged
        if logged is None:
            environment = Environment(robot, active, ARMS, seed, settings.kind, settings.motions)
        else:
            runs = unbroken_runs(logged.tracking.fitted)
            environment = Environment(
                robot,
                logged.version,
                LOGGED_ARMS,
                seed,
                settings.kind,
                runs,
                context=True,
                whole_pose=logged.for_arm.basis is None,
            )
            environment.residual = environment.references.residual_of(logged.for_twin)
        self.environment = environment
        self.learner = Learner(environment, settings.seed, settings.twin_critics)
        if KINDS[settings.kind]:
            self.learner.penalty = self._excess_gain
        self.curve: list[CurvePoint] = []
        self.steps = 0.0
        self.seconds = 0.0
        # Since the curve's last point.
        self._errors_rad: list[Array] = []
        self._failures = 0

        self._checkpoint = Checkpoint(checkpoint) if checkpoint else None
        if self._checkpoint and self._checkpoint.path.exists():
            rows = self._checkpoint.restore(self.learner, len(CurvePoint._fields))
            self.curve = [CurvePoint(*row) for row in rows.tolist()]
            self.steps = self.curve[-1].steps
            self.seconds = self.curve[-1].seconds
            # Go on with other episodes than those that the run began with.
            self.environment.reset(np.random.default_rng([*seed, self.learner.updates]))
            self.learner.resume(self.learner.scales, self.learner.updates)
        if logged is not None:
            residual = environment.references.residual_of(logged.for_arm)
            self.learner.remember(environment.logged_experience(residual))

    @property
    def done(self) -> float:
        """The fraction of the run that is done. Its last step may take this just past 1."""
        if self._settings.steps:
            return self.steps / self._settings.steps
        return self.seconds / (60 * self._settings.minutes)

    def learn(
        self, report: Callable[[float], None] = lambda fraction: None, until: float = 1.0
    ) -> None:
        """Train until that fraction is done, and `report` the fraction after each step.

        Ctrl-C is raised only once the step in hand is finished and saved.
        """
        saved_at_s = self.seconds
        with _interrupts_deferred() as interrupts:
            while self.done < until and not interrupts:
                self._step()
                if self.seconds - saved_at_s > CHECKPOINT_S:
                    saved_at_s = self.seconds
                    self._save()
                report(min(self.done, 1.0))
            self._save()  # at the end too, since the acceptance checks take a while

    def version(self) -> Version:
        """Return the active version, with the policy learned so far in place of its own."""
        settings = self._settings
        purpose = Purpose.trained(self._robot, settings.kind)
        actor = Actor(**self.learner.weights().weights, basis=None, purpose=purpose)
        method = "TD3" if settings.twin_critics else "DDPG"
        version = self._active
        if self._logged is not None:
            basis = self._logged.for_arm.basis
            actor = replace(actor, basis=basis and basis.for_inputs(len(actor.mean)))
            method += " from logs"
            version = self._logged.version
        return replace(
            version,
            policy=to_policy(actor, self._robot.joints),
            arm=version.arm if self.environment.identified else "simulated",
            made_by=f"{method}, {settings.kind}, seed {settings.seed}",
        )

    def _step(self) -> None:
        done_before = self.done
        began_s = self._clock()
        self._failures += self.learner.step(done_before)
        self._errors_rad.append(rms(self.environment.last_error[: self.learner.noiseless_episodes]))
        self.steps += 1
        self.seconds = self.seconds + self._clock() - began_s
        if int(self.done * CURVE_POINTS) > int(done_before * CURVE_POINTS):
            self._add_point()

    def _add_point(self) -> None:
        if not self._errors_rad:
            return
        error_rad = float(rms(np.array(self._errors_rad)))
        self.curve.append(CurvePoint(self.steps, self.seconds, error_rad, self._failures))
        self._errors_rad = []
        self._failures = 0

    def _save(self) -> None:
        self._add_point()
        if self._checkpoint and self.curve:
            self._checkpoint.save(self.learner, np.array(self.curve))

    def _excess_gain(self, actor: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
        """Return by how much the actor's gains on the error and its rate exceed FREE_ADDED_GAIN.

        Left alone, a reactive actor raises the feedback's gain until the arm buzzes.
        """
        environment = self.environment
        _, spread, unit = self.learner.scales
        layout = environment.columns
        state = state[:, :_GAIN_ROWS]
        states = [state]
        feedback_responses = []
        for name, gain in (("error", environment.stiffness), ("error_rate", environment.damping)):
            # Every actor has its own joint's signal at the same input as the first actor has.
            perturbation = torch.zeros(state.shape[-1])
            inputs = np.flatnonzero(environment.actor_columns[0] == layout[name][0])
            perturbation[inputs] = _GAIN_PERTURBATION
            states.append(state + perturbation)
            response = np.maximum(gain, 1e-6) * _GAIN_PERTURBATION * spread[layout[name]] / unit
            feedback_responses.append(response)
        unperturbed, *perturbed = actor(torch.cat(states, 1)).chunk(3, 1)
        feedback = torch.tensor(np.array(feedback_responses), dtype=torch.float32)[..., None, None]
        added_gain = (torch.stack(perturbed) - unperturbed).abs() / feedback
        return (added_gain - FREE_ADDED_GAIN).relu().mean()


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[list[int]]:
    """Hold back KeyboardInterrupt until the block ends, and yield the signals that have come.

    A step that was cut short would leave the networks half updated.
    """
    received: list[int] = []
    deferred = []
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.default_int_handler:
                signal.signal(number, lambda number, frame: received.append(number))
                deferred.append(number)
    try:
        yield received
    finally:
        for number in deferred:
            signal.signal(number, signal.default_int_handler)
    if received:
        raise KeyboardInterrupt
