"""Measures whole-body inverse kinematics and retargeting on four robots, with pink as baseline."""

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
from armtrim_bench.support.body_judge import Judge
from armtrim_bench.support.requirements import data_path, install_command
from armtrim_cli.console import note
from armtrim_motion import WholeBody
from armtrim_motion.geometry.shapes import transformed
from armtrim_motion.whole_body.keypoints import Skeleton, read_mapping
from armtrim_motion.whole_body.retargeting import read_clip, retarget
from armtrim_motion.whole_body.scaling import Goals, goals_for

POSES = 500
TOLERANCE_M = 1e-3
TOLERANCE_RAD = 1e-2
CONTACT_SAMPLES = 60  # So many random poses show which links touch in most of them.
METHOD = f"""\
Robots from example-robot-data. Pinocchio judges poses and limits, and coal the makers' collision \
meshes: every pair of links but those on one joint, those that the SRDF disables, and those that \
touch in most random poses. `ik` is the fraction solved of {POSES} sets of hand and foot poses, \
each from a random configuration that coal finds free, to {1e3 * TOLERANCE_M:g} mm and \
{TOLERANCE_RAD:g} rad. `frames` is the fraction of the retargeted clip's frames that are within \
the position and speed limits and free of collision, as is the point half way to the next frame. \
`error` is armtrim's mean keypoint error over pink's. pink has the same goals, weights, first pose \
and limits on position and speed, no collision limits, and one step for each frame. Its posture \
task aims once at the home pose and once at the posture that armtrim chose, and its better run \
counts."""


@dataclass(frozen=True)
class Description:
    """A robot's files within example-robot-data, and the links that are given target poses."""

    urdf: str
    hands: tuple[str, ...]
    feet: tuple[str, ...] = ()
    srdf: str | None = None

    @property
    def floating(self) -> bool:
        """Whether the base is free to move, as it is on a robot with legs."""
        return bool(self.feet)


ROBOTS = {
    "g1": Description(
        urdf="g1_description/urdf/g1_29dof_with_hand_rev_1_0.urdf",
        hands=("left_hand_palm_link", "right_hand_palm_link"),
        feet=("left_ankle_roll_link", "right_ankle_roll_link"),
    ),
    "talos": Description(
        urdf="talos_data/robots/talos_reduced.urdf",
        srdf="talos_data/srdf/talos.srdf",
        hands=("gripper_left_base_link", "gripper_right_base_link"),
        feet=("left_sole_link", "right_sole_link"),
    ),
    "romeo": Description(
        urdf="romeo_description/urdf/romeo_small.urdf",
        hands=("l_wrist", "r_wrist"),
        feet=("l_ankle", "r_ankle"),
    ),
    "pr2": Description(
        urdf="pr2_description/urdf/pr2.urdf",
        srdf="pr2_description/srdf/pr2.srdf",
        hands=("l_gripper_palm_link", "r_gripper_palm_link"),
    ),
}


def measure() -> dict:
    """Solve random poses and retarget a recorded clip on each robot."""
    folder = _find_example_robots()
    if folder is None or install_command({"pink": "pin-pink", "daqp": "daqp"}):
        raise ArmtrimError("this needs: pip install example-robot-data pin-pink daqp")
    clip = data_path("motion/01_01.bvh")
    details = {}
    ratios = {}
    for name, description in ROBOTS.items():
        note(f"Measuring {name} ...")
        testbed = _Testbed(folder, description)
        scores = {"ik": testbed.measure_ik(POSES), **testbed.measure_retargeting(clip)}
        details[name] = scores
        ratios[f"ik_{name}"] = scores["ik"]["solved"]
        ratios[f"frames_{name}"] = scores["armtrim"]["frames"]
        ratios[f"pink_frames_{name}"] = scores["pink"]["frames"]
        ratios[f"error_{name}"] = scores["armtrim"]["error_m"] / scores["pink"]["error_m"]
    return {"ratios": ratios, "method": METHOD, **details}


def _find_example_robots() -> Path | None:
    """Return the folder into which pip has installed example-robot-data's robots, if it has."""
    for entry in sys.path:
        folder = Path(entry, "cmeel.prefix/share/example-robot-data/robots")
        if folder.is_dir():
            return folder
    return None


class _Testbed:
    """One robot, with armtrim's solver and an independent judge of its answers."""

    def __init__(self, folder: Path, description: Description) -> None:
        urdf = folder / description.urdf
        srdf = folder / description.srdf if description.srdf else None
        self._robot = load_robot(urdf)
        self._floating = description.floating
        self._tools = [*description.hands, *description.feet]
        self._random = np.random.default_rng(1)

        started = time.process_time()
        self._solver = WholeBody(self._robot, srdf=srdf, floating=self._floating)
        self._setup_s = time.process_time() - started

        self._judge = Judge(urdf, srdf, self._robot.joints, self._floating)
        self._judge.ignore_permanent_contacts(self._random_poses(CONTACT_SAMPLES))

    def measure_ik(self, count: int) -> dict:
        """Ask for the hand and foot poses of `count` free configurations, and judge the answers."""
        judge = self._judge
        targets = judge.placements(self._free_poses(count), self._tools)
        started = time.process_time()
        targets_by_tool = dict(zip(self._tools, targets.swapaxes(0, 1), strict=True))
        poses = self._solver.inverse_kinematics(targets_by_tool)
        cpu_s = time.process_time() - started

        answered = ~np.isnan(poses[:, 0])
        poses = poses[answered]
        errors = np.linalg.inv(targets[answered]) @ judge.placements(poses, self._tools)
        errors_m = np.linalg.norm(errors[..., :3, 3], axis=2)
        rotations = Rotation.from_matrix(errors[..., :3, :3].reshape(-1, 3, 3))
        errors_rad = rotations.magnitude().reshape(len(poses), -1)
        on_target = (errors_m.max(axis=1) < TOLERANCE_M) & (errors_rad.max(axis=1) < TOLERANCE_RAD)
        correct = on_target & judge.in_range(poses) & judge.free(poses)
        return {
            "joints": len(self._robot.joints),
            "solved": correct.sum() / count,
            "wrong_answers": int((~correct).sum()),
            "ms_each": 1e3 * cpu_s / count,
            "setup_s": self._setup_s,
        }

    def measure_retargeting(self, clip: Path) -> dict:
        """Retarget a clip with armtrim and twice with pink, and score each motion."""
        from armtrim_bench.baselines.pink_ik import track_keypoints

        skeleton = Skeleton(self._robot)
        mapping, mapping_source = read_mapping(None)
        goals = goals_for(skeleton, read_clip(clip), mapping, mapping_source)
        started = time.process_time()
        motion = retarget(self._solver.body, skeleton, goals)
        cpu_s = time.process_time() - started
        frames = self._add_keypoint_frames(skeleton, goals)

        chosen_pose = motion.problem.whole(motion.problem.posture[None])[0]
        postures = {
            "pink_home": self._robot.home,
            "pink_usual": chosen_pose[-len(self._robot.joints) :],
        }
        pink_scores = {}
        for name, posture in postures.items():
            started = time.process_time()
            poses = track_keypoints(self._judge, frames, goals, motion.position[0], posture)
            pink_scores[name] = self._score(goals, frames, poses, time.process_time() - started)
        return {
            "armtrim": self._score(goals, frames, motion.position, cpu_s),
            "pink": min(pink_scores.values(), key=lambda score: score["error_m"]),
            **pink_scores,
        }

    def _add_keypoint_frames(self, skeleton: Skeleton, goals: Goals) -> list[str]:
        """Give the judge's model a frame at each keypoint, and return the frames' names."""
        model = self._judge.model
        names = []
        for keypoint, landmark in goals.marks.items():
            link_id = model.getFrameId(landmark.link, pin.BODY)
            link = model.frames[link_id]
            in_link = transformed(np.linalg.inv(skeleton.links[landmark.link]), landmark.place)
            placement = link.placement * pin.SE3(np.eye(3), in_link)
            name = f"@{keypoint}"  # The prefix keeps it apart from the names of links.
            model.addFrame(pin.Frame(name, link.parentJoint, link_id, placement, pin.OP_FRAME))
            names.append(name)
        return names

    def _free_poses(self, count: int) -> Array:
        """Draw random poses until `count` of them are free of collision."""
        free = np.zeros((0, len(self._solver.joints)))
        while len(free) < count:
            poses = self._random_poses(count // 4)
            free = np.vstack([free, poses[self._judge.free(poses)]])
        return free[:count]

    def _random_poses(self, count: int) -> Array:
        """Draw poses. Joints that move no hand or foot are at home, as the solver leaves them."""
        judge = self._judge
        model = judge.model
        moving_joints = []
        for tool in self._tools:
            last_joint = model.frames[model.getFrameId(tool, pin.BODY)].parentJoint
            moving_joints += [model.names[joint] for joint in model.supports[last_joint]]
        moves = np.isin(self._robot.joints, moving_joints)

        lower = np.nan_to_num(judge.lower, neginf=-np.pi)
        upper = np.nan_to_num(judge.upper, posinf=np.pi)
        drawn = self._random.uniform(lower, upper, (count, len(moves)))
        angles = np.where(moves, drawn, self._robot.home)
        quaternions = Rotation.from_quat(self._random.normal(size=(count, 4))).as_quat()
        if not self._floating:
            return angles
        origins = self._random.uniform(-1, 1, (count, 3))
        return np.hstack([origins, quaternions, angles])

    def _score(self, goals: Goals, frames: list[str], poses: Array, cpu_s: float) -> dict:
        """Return how often a motion meets the constraints, how close it is and how smooth."""
        step_s = goals.time[1]
        constraints = self._judge.motion(poses, step_s)
        score = {"frames": np.all(list(constraints.values()), axis=0).mean()}
        for constraint, is_met in constraints.items():
            score[f"frames_{constraint}"] = is_met.mean()
        keypoints = self._judge.placements(poses, frames)[..., :3, 3]
        score["error_m"] = np.linalg.norm(keypoints - goals.places, axis=2).mean()
        angles = poses[:, self._judge.base_size :]
        score["rms_acceleration"] = rms(np.diff(angles, 2, axis=0)) / step_s**2
        score["cpu_s"] = cpu_s
        return score
