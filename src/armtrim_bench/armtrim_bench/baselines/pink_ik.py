"""Differential inverse kinematics with pink: for one pose of a tool, and along keypoints."""

import numpy as np
import pink
import pinocchio as pin

from armtrim.arrays import Array
from armtrim_bench.support.body_judge import Judge
from armtrim_motion.whole_body.problem import POSTURE_WEIGHT
from armtrim_motion.whole_body.scaling import Goals

SOLVER = "daqp"
DAMPING = 1e-8
TASK_DAMPING = 0.1  # Levenberg-Marquardt damping, which grows with a task's error.
SETTLING_STEPS = 100  # These are taken toward a clip's first goals, and are not scored.


class PoseSolver:
    """Takes full steps toward a target pose of one frame, within the joint limits.

    Attributes:
        state: pink's configuration. `state.update(q)` restarts the search from `q`.
    """

    def __init__(self, model: pin.Model, data: pin.Data, tool: str, target: pin.SE3) -> None:
        self._lower = model.lowerPositionLimit
        self._upper = model.upperPositionLimit
        self._task = pink.FrameTask(
            tool, position_cost=1.0, orientation_cost=0.3, lm_damping=TASK_DAMPING
        )
        self._task.set_target(target)
        self._limits = [pink.limits.ConfigurationLimit(model, config_limit_gain=1.0)]
        middle = (self._lower + self._upper) / 2
        self.state = pink.Configuration(model, data, middle, copy_data=False)

    def step(self) -> pin.SE3:
        """Take one step, and return the frame's new pose."""
        state = self.state
        step = pink.solve_ik(state, [self._task], 1.0, SOLVER, damping=DAMPING, limits=self._limits)
        state.update(np.clip(state.q + step, self._lower, self._upper))
        return state.get_transform_frame_to_world(self._task.frame)


def track_keypoints(
    judge: Judge, frames: list[str], goals: Goals, first_pose: Array, posture: Array
) -> Array:
    """Follow the goals with one step for each frame of the clip, and return the poses.

    Args:
        judge: Supplies the Pinocchio model, and converts between poses and its configurations.
        frames: The model's frame at each keypoint.
        goals: Where the keypoints should be.
        first_pose: The pose to start from.
        posture: The joint angles at which the posture task aims.
    """
    model = judge.model
    step_s = goals.time[1]
    state = pink.Configuration(model, model.createData(), judge.configurations(first_pose[None])[0])
    keypoint_tasks = [
        pink.FrameTask(frame, position_cost=weight, orientation_cost=0.0, lm_damping=TASK_DAMPING)
        for frame, weight in zip(frames, goals.weights.tolist(), strict=True)
    ]
    posture_pose = np.concatenate([first_pose[: judge.base_size], posture])
    posture_task = pink.PostureTask(cost=POSTURE_WEIGHT)
    posture_task.set_target(judge.configurations(posture_pose[None])[0])
    tasks = [*keypoint_tasks, posture_task]
    limits = [pink.limits.ConfigurationLimit(model), pink.limits.VelocityLimit(model)]

    settling = [goals.places[0]] * SETTLING_STEPS
    configurations = []
    for targets in settling + list(goals.places):
        for task, target in zip(keypoint_tasks, targets, strict=True):
            # With the frame's own rotation, pink's error is the plain difference of positions.
            rotation = state.get_transform_frame_to_world(task.frame).rotation
            task.set_target(pin.SE3(rotation, target))
        velocity = pink.solve_ik(
            state, tasks, step_s, SOLVER, damping=DAMPING, limits=limits, safety_break=False
        )
        state.integrate_inplace(velocity, step_s)
        configurations.append(state.q.copy())
    return judge.poses(np.array(configurations[SETTLING_STEPS:]))
