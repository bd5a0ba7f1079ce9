"""The arm on which a model is judged, and the scores of a run on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from armtrim.arrays import Array, rms
from armtrim.logs.log import Log
from armtrim.loop import Loop
from armtrim.model.rigid_body import RigidBody, payload_body, with_payload
from armtrim.model.version import Version, as_commanded
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim_learn.twin.plant import (
    DomainRandomization,
    Plant,
    is_identified,
    plant_of,
    simulated_plant,
)
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import PlantParameters, plant_parameters_for
from armtrim_sim.rollout import Correction, Lanes, chatter, joint_errors

EXTRA_DELAY_S = 0.01
MAX_DELAYED_RATIO = 2.0  # of the error with that delay, over without
MAX_CHATTER_RATIO = 1.3  # over the URDF's
WORN_FRICTION, WORN_BACKLASH = 1.6, 3.0
_TOOL_EVERY = 5  # samples
# Each use draws its motions from its own stream, and none of them is training's.
CHECKS, EVALUATION, TUNING = 2, 3, 4


class Condition(NamedTuple):
    worn: bool = False
    added_kg: float = 0.0
    extra_delay_s: float = 0.0


@dataclass(frozen=True)
class Score:
    rms_rad: float
    worst_rad: float
    tool_rms_m: float
    chatter: float  # in the command's unit
    stopped: str | None  # why the loop gave up on its reference or its residual


class Testbed:
    """A recorded arm's model is judged on its twin, and any other on the robot's simulated arm."""

    def __init__(self, robot: Robot, version: Version) -> None:
        self.robot, self._figures = robot, plant_parameters_for(robot)
        self.is_twin = version.arm == "recorded" and is_identified(robot, version.physics)
        self.plant = (
            plant_of(robot, as_commanded(version, robot))
            if self.is_twin
            else simulated_plant(robot, self._figures)
        )
        self._payload = DomainRandomization(robot, self.plant).payload
        self.unit_kg = float(self._payload[0])  # 1.5 kg on a UR5e
        self.carried_kg = 0.0 if self.is_twin else self._figures.payload_kg
        self._rigid, self._body = RigidBody(robot), payload_body(robot)
        tips = [link.placement[:3, 3] for link in robot.links if link.body == self._body]
        self._tip = max(tips, key=lambda place: float(np.linalg.norm(place)))

    def lanes(
        self,
        loops: Sequence[Loop],
        condition: Condition,
        seed: int,
        correction: Correction | None = None,
    ) -> Lanes:
        if not self.is_twin:
            arms = SimulatedArms(self.robot, self._figures_in(condition), len(loops), seed)
            return Lanes(self.robot, loops, arms, correction)
        from armtrim_learn.twin.arms import Twins

        twins = Twins(self.robot, self._plant_in(condition), len(loops))
        return Lanes(self.robot, loops, twins, correction)

    def change(self, lanes: Lanes, condition: Condition) -> None:
        arms: Any = lanes.arms
        if self.is_twin:
            arms.change(np.ones(len(lanes.loops), bool), self._plant_in(condition))
        else:
            arms.become(self._figures_in(condition))

    def motion(self, use: int, seed: int, duration_s: float) -> Trajectory:
        return random_trajectory(self.robot, np.random.default_rng([seed, use]), duration_s)

    def score(self, log: Log, loop: Loop) -> Score:
        assert log.target is not None
        error, every = joint_errors(log), slice(None, None, _TOOL_EVERY)
        wanted, found = (self._tool(q[every]) for q in (log.target, log.target - error))
        shaking = loop.controller.oscillation.joint
        stopped = None if shaking is None else f"{log.joints[shaking]} oscillated"
        tool_m = rms(np.linalg.norm(wanted - found, axis=1))
        figures = (rms(error), np.abs(error).max(), tool_m, chatter(log))
        return Score(*(float(x) for x in figures), stopped=loop.fault or stopped)  # type: ignore[misc, arg-type]

    def scores(self, lanes: Lanes, logs: Sequence[Log]) -> list[Score]:
        return [self.score(log, loop) for log, loop in zip(logs, lanes.loops, strict=True) if loop]

    def _tool(self, position: Array) -> Array:
        return self._rigid.path_of(position, self._body, self._tip)

    def _figures_in(self, condition: Condition) -> PlantParameters:
        figures = self._figures.worn() if condition.worn else self._figures
        return replace(
            figures,
            payload_kg=figures.payload_kg + condition.added_kg,
            delay_s=figures.delay_s + condition.extra_delay_s,
        )

    def _plant_in(self, condition: Condition) -> Plant:
        joints = self.plant.joints
        joints = joints._replace(delay_s=joints.delay_s + condition.extra_delay_s)
        if condition.worn:
            rubbing = ("coulomb", "load_friction", "stribeck", "viscous")
            worn = {name: WORN_FRICTION * getattr(joints, name) for name in rubbing}
            joints = joints._replace(**worn, backlash=WORN_BACKLASH * joints.backlash)
        payload = self._payload * condition.added_kg / self.unit_kg
        inertias = with_payload(self.robot, self.plant.inertias, payload)
        return replace(self.plant, inertias=inertias, joints=joints)
