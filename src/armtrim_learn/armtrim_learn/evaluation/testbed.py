"""The arm on which a model is evaluated, and the scores of a run on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from armtrim.arrays import Array, resample, rms
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.rigid_body import RigidBody, payload_body, with_payload
from armtrim.model.version import Version, as_commanded
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim_learn.twin.plant import Plant, is_identified, plant_of, simulated_plant
from armtrim_learn.twin.randomization import full_payload
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import PlantParameters, plant_parameters_for
from armtrim_sim.rollout import BatchRollout, Correction, chatter, joint_errors

EXTRA_DELAY_S = 0.01
MAX_DELAYED_RATIO = 2.0  # of the error with that delay, over the error without
MAX_CHATTER_RATIO = 1.3  # over the chatter with the URDF's model
WORN_FRICTION = 1.6
WORN_BACKLASH = 3.0
# Each use draws its motions from a random stream of its own, and none of them is training's.
ACCEPTANCE_STREAM = 2
EVALUATION_STREAM = 3
TUNING_STREAM = 4
_TCP_STRIDE = 5  # The TCP's error is computed at every so many samples.


class Condition(NamedTuple):
    """How the arm differs from the one that was modelled."""

    worn: bool = False
    added_kg: float = 0.0
    extra_delay_s: float = 0.0


@dataclass(frozen=True)
class Score:
    """How well one loop followed one motion.

    Attributes:
        rms_rad: The RMS error over all joints.
        worst_rad: The largest error.
        tool_rms_m: The RMS error at the TCP.
        chatter: The command's chatter, in its own unit.
        stopped: Why the loop gave up on its reference or on its residual, if it did.
    """

    rms_rad: float
    worst_rad: float
    tool_rms_m: float
    chatter: float
    stopped: str | None


class Testbed:
    """Runs loops on the twin of a recorded arm's model, or else on the robot's simulated arm.

    Attributes:
        is_twin: Whether the arm is the twin.
        plant: The arm's parameters, in the twin's terms.
        full_payload_kg: The heaviest payload that training adds, which is 1.5 kg on a UR5e.
        carried_kg: The payload that the arm carries already.
    """

    def __init__(self, robot: Robot, version: Version) -> None:
        self.robot = robot
        self._parameters = plant_parameters_for(robot)
        self.is_twin = version.arm == "recorded" and is_identified(robot, version.physics)
        if self.is_twin:
            self.plant = plant_of(robot, as_commanded(version, robot))
            self.carried_kg = 0.0
        else:
            self.plant = simulated_plant(robot, self._parameters)
            self.carried_kg = self._parameters.payload_kg
        self._full_payload = full_payload(robot, self.plant)
        self.full_payload_kg = float(self._full_payload[0])
        self._rigid_body = RigidBody(robot)
        self._tool_body = payload_body(robot)
        # The TCP is taken to be the farthest frame on the body that carries the tool.
        frames = [link.placement[:3, 3] for link in robot.links if link.body == self._tool_body]
        self._tcp = max(frames, key=lambda offset: float(np.linalg.norm(offset)))

    def lanes(
        self,
        loops: Sequence[Loop],
        condition: Condition,
        seed: int,
        correction: Correction | None = None,
    ) -> BatchRollout:
        """Give each loop an arm of its own in that condition, to be run side by side."""
        if not self.is_twin:
            arms = SimulatedArms(self.robot, self._parameters_in(condition), len(loops), seed)
            return BatchRollout(self.robot, loops, arms, correction)
        from armtrim_learn.twin.arms import Twins  # Only the twin needs torch and numba.

        twins = Twins(self.robot, self._plant_in(condition), len(loops))
        return BatchRollout(self.robot, loops, twins, correction)

    def change(self, lanes: BatchRollout, condition: Condition) -> None:
        """Put the running arms in another condition."""
        arms: Any = lanes.arms
        if self.is_twin:
            arms.change(np.ones(len(lanes.loops), bool), self._plant_in(condition))
        else:
            arms.become(self._parameters_in(condition))

    def motion(self, stream: int, seed: int, duration_s: float) -> Trajectory:
        """Return a random trajectory from one of the streams above."""
        return random_trajectory(self.robot, np.random.default_rng([seed, stream]), duration_s)

    def score(self, log: Log, loop: Loop | None = None, lag_s: float = 0.0) -> Score:
        """Score the log of a run of `loop`, against where the reference was `lag_s` before."""
        assert log.target is not None
        if lag_s:
            log = replace(log, target=resample(log.time - lag_s, log.time, log.target))
            log = log.part(slice(int(np.ceil(lag_s / log.step_s)), None))
        assert log.target is not None
        error = joint_errors(log)
        tcp_error = self._tcp_path(log.target) - self._tcp_path(log.target - error)
        stopped = loop.fault if loop else None
        oscillating = loop.controller.oscillation.joint if loop else None
        if not stopped and oscillating is not None:
            stopped = f"{log.joints[oscillating]} oscillated"
        return Score(
            rms_rad=float(rms(error)),
            worst_rad=float(np.abs(error).max()),
            tool_rms_m=float(rms(np.linalg.norm(tcp_error, axis=1))),
            chatter=float(chatter(log)),
            stopped=stopped,
        )

    def scores(self, lanes: BatchRollout, logs: Sequence[Log], lag_s: float = 0.0) -> list[Score]:
        """Score each lane's log."""
        runs = zip(logs, lanes.loops, strict=True)
        return [self.score(log, loop, lag_s) for log, loop in runs if loop]

    def _tcp_path(self, position: Array) -> Array:
        return self._rigid_body.point_positions(position[::_TCP_STRIDE], self._tool_body, self._tcp)

    def _parameters_in(self, condition: Condition) -> PlantParameters:
        parameters = self._parameters.worn() if condition.worn else self._parameters
        return replace(
            parameters,
            payload_kg=parameters.payload_kg + condition.added_kg,
            delay_s=parameters.delay_s + condition.extra_delay_s,
        )

    def _plant_in(self, condition: Condition) -> Plant:
        joints = self.plant.joints
        joints = joints._replace(delay_s=joints.delay_s + condition.extra_delay_s)
        if condition.worn:
            joints = joints._replace(
                coulomb=WORN_FRICTION * joints.coulomb,
                load_friction=WORN_FRICTION * joints.load_friction,
                stribeck=WORN_FRICTION * joints.stribeck,
                viscous=WORN_FRICTION * joints.viscous,
                backlash=WORN_BACKLASH * joints.backlash,
            )
        payload = self._full_payload * condition.added_kg / self.full_payload_kg
        inertias = with_payload(self.robot, self.plant.inertias, payload)
        return replace(self.plant, inertias=inertias, joints=joints)
