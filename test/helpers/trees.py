"""Random robots, and their dynamics according to Pinocchio's own parser and algorithms."""

from xml.etree import ElementTree

import numpy as np
import pinocchio as pin
import torch

from armtrim import load_robot

KINDS = ("revolute", "continuous", "prismatic", "fixed")


def words(values):
    return " ".join(map(str, values))


def random_urdf(path, seed, count, mimic=False):
    """A branching tree with every kind of joint, skew axes and full inertias."""
    random = np.random.default_rng(seed)
    parts = []
    moving = []

    def origin():
        xyz = random.uniform(-0.3, 0.3, 3)
        rpy = random.uniform(-3, 3, 3)
        return f'<origin xyz="{words(xyz)}" rpy="{words(rpy)}"/>'

    for index in range(count + 1):
        x, y, z = random.uniform(0.03, 0.05, 3)
        parts.append(
            f'<link name="link{index}"><inertial>{origin()}<mass value="{random.uniform(0.5, 3)}"/>'
            f'<inertia ixx="{x}" iyy="{y}" izz="{z}" ixy="0" ixz="0" iyz="0"/></inertial></link>'
        )
    kinds = random.permutation(np.resize(KINDS, count))
    for index, kind in enumerate(kinds, 1):
        axis = random.normal(size=3) if index % 2 else -np.eye(3)[random.integers(3)]
        follows = ""
        if mimic and kind != "fixed" and len(moving) % 3 == 2:
            follows = f'<mimic joint="{moving[0]}" multiplier="{random.normal()}" offset="0.2"/>'
        if kind != "fixed":
            moving.append(f"joint{index}")
        parts.append(
            f'<joint name="joint{index}" type="{kind}"><child link="link{index}"/>{origin()}'
            f'<parent link="link{random.integers(max(index - 3, 0), index)}"/>{follows}'
            f'<axis xyz="{words(axis / np.linalg.norm(axis))}"/>'
            '<limit lower="-3" upper="3" effort="50" velocity="3"/></joint>'
        )
    path.write_text(f'<robot name="tree">{"".join(parts)}</robot>')
    return path


def random_robot(folder, seed=0, count=4, mimic=False):
    return load_robot(random_urdf(folder / "tree.urdf", seed, count, mimic))


def random_state(dynamics, batch=5, seed=0):
    """q, v and a. A quaternion among them has unit length."""
    random = np.random.default_rng(seed)
    q, v, a = (random.uniform(-2, 2, (batch, n)) for n in (dynamics.nq, dynamics.nv, dynamics.nv))
    if dynamics.nq > dynamics.nv:
        q[:, 3:7] /= np.linalg.norm(q[:, 3:7], axis=1, keepdims=True)
    return [torch.tensor(x) for x in (q, v, a)]


class Oracle:
    """Pinocchio moves every joint; virtual work folds the mimics into their driver."""

    def __init__(self, urdf, joints, floating):
        if floating:
            model = pin.buildModelFromUrdf(str(urdf), pin.JointModelFreeFlyer())
        else:
            model = pin.buildModelFromUrdf(str(urdf))
        document = ElementTree.parse(urdf)
        self.base = 6 if floating else 0
        self.model = model
        self.data = model.createData()
        self.spread = np.zeros((model.nv, self.base + len(joints)))
        self.offset = np.zeros(model.nv)
        self.spread[: self.base, : self.base] = np.eye(self.base)
        for row, name in enumerate(list(model.names)[1 + floating :], self.base):
            tag = document.find(f"joint[@name='{name}']/mimic")
            mimic = {} if tag is None else tag.attrib
            column = self.base + joints.index(mimic.get("joint", name))
            self.spread[row, column] = float(mimic.get("multiplier", 1))
            self.offset[row] = float(mimic.get("offset", 0))

    def at(self, q, v, a, links):
        """Return what each method of `Dynamics` should give at one state, by its name."""
        model = self.model
        data = self.data
        spread = self.spread
        angles = np.concatenate([np.zeros(self.base), q[7:]]) if self.base else q
        pose = pin.integrate(model, pin.neutral(model), spread @ angles + self.offset)
        if self.base:
            pose[:7] = q[:7]
        frames = [model.getFrameId(link, pin.FrameType.BODY) for link in links]
        found = {
            "inverse": pin.rnea(model, data, pose, spread @ v, spread @ a) @ spread,
            "gravity": pin.computeGeneralizedGravity(model, data, pose) @ spread,
            "coriolis": spread.T
            @ pin.computeCoriolisMatrix(model, data, pose, spread @ v)
            @ spread
            @ v,
            "mass_matrix": spread.T @ pin.crba(model, data, pose) @ spread,
        }
        bias = pin.nonLinearEffects(model, data, pose, spread @ v) @ spread
        found["forward"] = np.linalg.solve(found["mass_matrix"], found["inverse"] / 2 - bias)
        if model.nv == len(v):
            found["forward"] = (
                pin.aba(model, data, pose, spread @ v, spread @ found["inverse"] / 2) @ spread
            )
        rows = pin.computeJointTorqueRegressor(model, data, pose, spread @ v, spread @ a)
        found["regressor"] = (spread.T @ rows.reshape(model.nv, -1)).reshape(len(v), -1, 10)
        pin.computeJointJacobians(model, data, pose)
        pin.updateFramePlacements(model, data)
        found["pose"] = np.array([data.oMf[frame].homogeneous for frame in frames])
        jacobians = (pin.getFrameJacobian(model, data, f, pin.LOCAL_WORLD_ALIGNED) for f in frames)
        found["jacobian"] = np.array([x.reshape(6, -1) @ spread for x in jacobians])
        return found

    def row_of(self, link):
        return self.model.frames[self.model.getFrameId(link, pin.FrameType.BODY)].parentJoint - 1
