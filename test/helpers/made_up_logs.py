"""Logs whose truth is known, computed from Pinocchio and a plain friction law."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pinocchio as pin

from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.read import write_log
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import new_version
from armtrim.robot.robot import effort_scale
from armtrim_learn.identification.workflow import identify_arm

STEP_S = 0.02
FRICTION = 0.05  # Coulomb friction, and viscous at 1 rad/s, as fractions of the torque limit


def sines(robot, seed=0, duration_s=16.0, lead_s=0.0):
    random = np.random.default_rng(seed)
    rates = random.uniform([[0.5], [1.3]], [[1.0], [2.4]], (2, len(robot.joints)))
    time = np.arange(0, duration_s, STEP_S)
    phase = (time + lead_s)[:, None, None] * rates + random.uniform(0, 6, rates.shape)
    position = robot.home + 0.35 * np.sin(phase).sum(axis=1)
    velocity = 0.35 * (rates * np.cos(phase)).sum(axis=1)
    return time, position, velocity, -0.35 * (rates**2 * np.sin(phase)).sum(axis=1)


def torque_log(robot, seed=0, duration_s=16.0, load_kg=0.0, wear=1.0, gravity=None, zero=0.0):
    """`load_kg` is a number or a function of time. The arm is really at the logged angle - zero."""
    time, position, velocity, acceleration = sines(robot, seed, duration_s)
    state = (position - zero, velocity, acceleration)
    mounted = robot
    if gravity is not None:
        mounted = replace(robot, profile=robot.profile.model_copy(update={"gravity": gravity}))
    one_kg = np.zeros((len(robot.bodies), 10))
    one_kg[-1] = pin.Inertia(1.0, np.array([0.02, 0, 0.1]), np.zeros((3, 3))).toDynamicParameters()
    mass_kg = load_kg(time)[:, None] if callable(load_kg) else load_kg
    torque = RigidBody(mounted).torque(*state) + mass_kg * RigidBody(mounted, one_kg).torque(*state)
    limit = robot.limits.torque
    torque += wear * FRICTION * limit * (np.tanh(velocity / 0.01) + velocity)
    torque += 0.01 * limit * acceleration
    torque += 0.002 * limit * np.random.default_rng(seed).normal(size=torque.shape)
    effort = torque / effort_scale(robot)
    return Log(Path("log.csv"), robot.joints, time, position, velocity, effort)


def lagging_log(robot, seed=0, duration_s=16.0, lag_s=0.04):
    time, position, _, _ = sines(robot, seed, duration_s)
    _, target, _, _ = sines(robot, seed, duration_s, lead_s=lag_s)
    noise = 2e-4 * np.random.default_rng(seed).normal(size=position.shape)
    return Log(Path("log.csv"), robot.joints, time, position + noise, target=target)


def during(log, start_s, end_s):
    return ((log.time >= start_s) & (log.time < end_s))[:, None]


def version_from(robot, log):
    arm = identify_arm(robot, [log], quick=True)
    assert arm.gate.passed, arm.gate.reason
    return new_version(robot, arm.physics, arm.data_source, "test", arm.twin)


def written(log, path):
    signals = {name: getattr(log, name) for name in SIGNALS if getattr(log, name) is not None}
    write_log(path, log.joints, log.time, signals, simulated=False)
    return path
