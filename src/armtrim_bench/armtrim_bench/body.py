"""armtrim bench body"""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array, rms
from armtrim.errors import ArmtrimError
from armtrim.robot.load import load_robot
from armtrim_bench.support.body_judge import TRIALS, Judge
from armtrim_bench.support.needs import data_path, missing
from armtrim_cli.console import note
from armtrim_motion import WholeBody
from armtrim_motion.geometry.shapes import transformed
from armtrim_motion.whole_body.keypoints import Skeleton, read_mapping
from armtrim_motion.whole_body.problem import POSTURE_WEIGHT
from armtrim_motion.whole_body.retargeting import read_clip, retarget
from armtrim_motion.whole_body.scaling import Goals, goals_for

POSES, TOLERANCE_M, TOLERANCE_RAD = 500, 1e-3, 1e-2
PINK_SETTLING, PINK_DAMPING = 100, 0.1
METHOD = f"""\
Robots from example-robot-data. Pinocchio judges poses and limits, and coal the makers' collision \
meshes: every pair of links but those on one joint, those that the SRDF disables, and those that \
touch in most random poses. `ik` is the share solved of {POSES} sets of hand and foot poses, each \
from a random configuration that coal finds free, to {1e3 * TOLERANCE_M:g} mm and \
{TOLERANCE_RAD:g} rad. `frames` is the share of the retargeted clip's frames that are within the \
position and speed limits and free of collision, as is the point half way to the next frame. \
`error` is armtrim's mean keypoint error over pink's. pink has the same goals, weights, first pose \
and limits on position and speed, no collision limits, and one step for each frame. It leans \
once to the home pose and once to the posture that armtrim chose, and its better run counts."""


@dataclass(frozen=True)
class Subject:
    urdf: str
    srdf: str | None
    tools: tuple[str, ...]  # with {} for the side
    sides: tuple[str, str]

    @property
    def floating(self) -> bool:
        return len(self.tools) == 2


SUBJECTS = {
    "g1": Subject(
        "g1_description/urdf/g1_29dof_with_hand_rev_1_0.urdf",
        None,
        ("{}_hand_palm_link", "{}_ankle_roll_link"),
        ("left", "right"),
    ),
    "talos": Subject(
        "talos_data/robots/talos_reduced.urdf",
        "talos_data/srdf/talos.srdf",
        ("gripper_{}_base_link", "{}_sole_link"),
        ("left", "right"),
    ),
    "romeo": Subject(
        "romeo_description/urdf/romeo_small.urdf", None, ("{}_wrist", "{}_ankle"), ("l", "r")
    ),
    "pr2": Subject(
        "pr2_description/urdf/pr2.urdf",
        "pr2_description/srdf/pr2.srdf",
        ("{}_gripper_palm_link",),
        ("l", "r"),
    ),
}


def measure() -> dict:
    folders = (Path(entry, "cmeel.prefix/share/example-robot-data/robots") for entry in sys.path)
    robots = next((folder for folder in folders if folder.is_dir()), None)
    if missing({"pink": "pin-pink", "daqp": "daqp"}) or robots is None:
        raise ArmtrimError("this needs: pip install example-robot-data pin-pink daqp")
    clip, figures, ratios = data_path("motion/01_01.bvh"), {}, {}
    for name, subject in SUBJECTS.items():
        note(f"Measuring {name} ...")
        trial = Trial(robots, subject)
        figures[name] = found = {"ik": trial.solving(POSES), **trial.retargeting(clip)}
        ratios[f"ik_{name}"] = found["ik"]["solved"]
        ratios[f"frames_{name}"] = found["armtrim"]["frames"]
        ratios[f"pink_frames_{name}"] = found["pink"]["frames"]
        ratios[f"error_{name}"] = found["armtrim"]["error_m"] / found["pink"]["error_m"]
    return {"ratios": ratios, "method": METHOD, **figures}


class Trial:
    def __init__(self, folder: Path, subject: Subject) -> None:
        urdf, srdf = folder / subject.urdf, folder / subject.srdf if subject.srdf else None
        self._robot, self._floating = load_robot(urdf), subject.floating
        self._tools = [tool.format(side) for tool in subject.tools for side in subject.sides]
        started = time.process_time()
        self._solver = WholeBody(self._robot, srdf=srdf, floating=subject.floating)
        self._setup_s, self._random = time.process_time() - started, np.random.default_rng(1)
        self._judge = Judge(urdf, srdf, self._robot.joints, subject.floating)
        self._judge.spare_the_inseparable(self._drawn(TRIALS))

    def solving(self, count: int) -> dict:
        free = np.zeros((0, len(self._solver.joints)))
        while len(free) < count:
            drawn = self._drawn(count // 4)
            free = np.r_[free, drawn[self._judge.free(drawn)]][:count]
        wanted, started = self._judge.placements(free, self._tools), time.process_time()
        found = self._solver.inverse_kinematics(
            dict(zip(self._tools, wanted.swapaxes(0, 1), strict=True))
        )
        taken_s, answered = time.process_time() - started, ~np.isnan(found[:, 0])
        found, wanted = found[answered], wanted[answered]
        errors = np.linalg.inv(wanted) @ self._judge.placements(found, self._tools)
        turns = Rotation.from_matrix(errors[..., :3, :3].reshape(-1, 3, 3)).magnitude()
        sound = np.linalg.norm(errors[..., :3, 3], axis=2).max(axis=1) < TOLERANCE_M
        sound &= turns.reshape(len(found), -1).max(axis=1) < TOLERANCE_RAD
        sound &= self._judge.in_range(found) & self._judge.free(found)
        return {
            "joints": len(self._robot.joints),
            "solved": sound.sum() / count,
            "wrong_answers": int((~sound).sum()),
            "ms_each": 1e3 * taken_s / count,
            "setup_s": self._setup_s,
        }

    def retargeting(self, clip: Path) -> dict:
        skeleton = Skeleton(self._robot)
        goals = goals_for(skeleton, read_clip(clip), *read_mapping(None))
        started = time.process_time()
        motion = retarget(self._solver.body, skeleton, goals)
        ours, ours_s, model = motion.position, time.process_time() - started, self._judge.model
        for name, mark in goals.marks.items():
            link = model.frames[row := model.getFrameId(mark.link, pin.BODY)]
            offset = pin.SE3(
                np.eye(3), transformed(np.linalg.inv(skeleton.links[mark.link]), mark.place)
            )
            model.addFrame(
                pin.Frame(f"@{name}", link.parentJoint, row, link.placement * offset, pin.OP_FRAME)
            )
        usual = motion.problem.whole(motion.problem.posture[None])[0, -len(self._robot.joints) :]
        rivals = {}
        for name, posture in {"pink_home": self._robot.home, "pink_usual": usual}.items():
            started = time.process_time()
            theirs = self._pink(goals, ours[:1], posture)
            rivals[name] = self._score(goals, theirs, time.process_time() - started)
        return {
            "armtrim": self._score(goals, ours, ours_s),
            "pink": min(rivals.values(), key=lambda score: score["error_m"]),
            **rivals,
        }

    def _drawn(self, count: int) -> Array:
        """Joints that move no hand or foot are at home, where the solver leaves them."""
        judge, home = self._judge, self._robot.home
        model = judge.model
        ends = [model.frames[model.getFrameId(tool, pin.BODY)].parentJoint for tool in self._tools]
        moving = np.isin(
            self._robot.joints, [model.names[k] for end in ends for k in model.supports[end]]
        )
        low, high = np.nan_to_num([judge.lower, judge.upper], neginf=-np.pi, posinf=np.pi)
        angles = np.where(moving, self._random.uniform(low, high, (count, len(home))), home)
        turns = Rotation.from_quat(self._random.normal(size=(count, 4))).as_quat()
        return (
            np.c_[self._random.uniform(-1, 1, (count, 3)), turns, angles]
            if self._floating
            else angles
        )

    def _score(self, goals: Goals, poses: Array, taken_s: float) -> dict:
        places = self._judge.placements(poses, [f"@{name}" for name in goals.marks])[..., :3, 3]
        met, angles = self._judge.motion(poses, goals.time[1]), poses[:, 7 * self._floating :]
        return {
            "frames": np.all(list(met.values()), axis=0).mean(),
            **{f"frames_{constraint}": frames.mean() for constraint, frames in met.items()},
            "error_m": np.linalg.norm(places - goals.places, axis=2).mean(),
            "rms_acceleration": rms(np.diff(angles, 2, axis=0)) / goals.time[1] ** 2,
            "cpu_s": taken_s,
        }

    def _pink(self, goals: Goals, first: Array, leaning: Array) -> Array:
        import pink

        judge, step_s, model = self._judge, goals.time[1], self._judge.model
        state = pink.Configuration(model, model.createData(), judge.configurations(first)[0])
        tasks = [
            pink.FrameTask(
                f"@{name}", position_cost=weight, orientation_cost=0.0, lm_damping=PINK_DAMPING
            )
            for name, weight in zip(goals.marks, goals.weights.tolist(), strict=True)
        ]
        posture, home = pink.PostureTask(cost=POSTURE_WEIGHT), first.copy()
        home[:, 7 * self._floating :] = leaning
        posture.set_target(judge.configurations(home)[0])
        limits = [pink.limits.ConfigurationLimit(model), pink.limits.VelocityLimit(model)]
        found = []
        for places in [goals.places[0]] * PINK_SETTLING + list(goals.places):
            for task, place in zip(tasks, places, strict=True):
                # With the frame's own rotation, pink's error is the plain difference of positions.
                task.set_target(
                    pin.SE3(state.get_transform_frame_to_world(task.frame).rotation, place)
                )
            velocity = pink.solve_ik(
                state,
                [*tasks, posture],
                step_s,
                "daqp",
                damping=1e-8,
                limits=limits,
                safety_break=False,
            )
            state.integrate_inplace(velocity, step_s)
            found.append(state.q.copy())
        return judge.poses(np.array(found[PINK_SETTLING:]))
