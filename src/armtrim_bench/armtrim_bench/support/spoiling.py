"""Spoils a sound log in the ways that drivers, converters and operators do.

Each spoiler takes a log and a random generator, and draws the size of its fault over a wide range,
from the barely harmful to the absurd.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from armtrim.arrays import Array, Mask, resample
from armtrim.logs.log import SIGNALS, Log
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot, effort_scale
from armtrim.signals import low_pass

Spoiler = Callable[[Robot, Log, Generator], Log]


def _size(random: Generator, least: float, most: float) -> float:
    return float(np.exp(random.uniform(np.log(least), np.log(most))))


def _signed(random: Generator, least: float, most: float) -> float:
    return random.choice([-1, 1]) * _size(random, least, most)


def _joints(log: Log, random: Generator) -> Mask:
    """Choose either one joint or all of them."""
    count = len(log.joints)
    if random.random() < 0.5:
        return np.ones(count, bool)
    return np.arange(count) == random.integers(count)


def _while(log: Log, random: Generator) -> Mask:
    """Choose from a twentieth to a third of the log in one piece, as a column."""
    length = _size(random, 0.05, 0.35)
    start = random.uniform(0, 1 - length)
    progress = np.linspace(0, 1, len(log.time))[:, None]
    return (progress >= start) & (progress < start + length)


def _with(log: Log, signal: str, values: Array, where: Mask) -> Log:
    changes: dict[str, Any] = {signal: np.where(where, values, getattr(log, signal))}
    return replace(log, **changes)


def _gravity(robot: Robot, log: Log, down: Array | None = None) -> Array:
    if down is not None:
        robot = replace(robot, profile=robot.profile.model_copy(update={"gravity": tuple(down)}))
    return RigidBody(robot).gravity(log.position) / effort_scale(robot)


def _scaled(signal: str, most: float) -> Spoiler:
    def spoil(_: Robot, log: Log, random: Generator) -> Log:
        factor = np.exp(_signed(random, 0.05, np.log(most)))
        return _with(log, signal, factor * getattr(log, signal), _joints(log, random))

    return spoil


def _negated(signal: str) -> Spoiler:
    return lambda _, log, random: _with(log, signal, -getattr(log, signal), _joints(log, random))


def _delayed(signal: str) -> Spoiler:
    def spoil(_: Robot, log: Log, random: Generator) -> Log:
        late = resample(log.time - _signed(random, 0.01, 0.6), log.time, getattr(log, signal))
        return _with(log, signal, late, np.ones(1, bool))

    return spoil


def _frozen(signal: str) -> Spoiler:
    def spoil(_: Robot, log: Log, random: Generator) -> Log:
        rows = _while(log, random)
        held = getattr(log, signal)[np.argmax(rows)]
        return _with(log, signal, held, rows & _joints(log, random))

    return spoil


def _swapped(*signals: str) -> Spoiler:
    def spoil(_: Robot, log: Log, random: Generator) -> Log:
        order = np.arange(len(log.joints))
        pair = random.choice(order, 2, replace=False)
        order[pair] = pair[::-1]
        present = [name for name in signals if getattr(log, name) is not None]
        changes: dict[str, Any] = {name: getattr(log, name)[:, order] for name in present}
        return replace(log, **changes)

    return spoil


def _shifted(signal: str) -> Spoiler:
    def spoil(_: Robot, log: Log, random: Generator) -> Log:
        joint = np.arange(len(log.joints)) == random.integers(len(log.joints))
        offset = random.choice([_signed(random, 0.02, 0.8), np.pi / 2], p=[0.8, 0.2])
        return _with(log, signal, getattr(log, signal) + offset, joint)

    return spoil


def _noise(_: Robot, log: Log, random: Generator) -> Log:
    assert log.effort is not None
    noise = log.effort.std(axis=0) * random.normal(size=log.effort.shape)
    return _with(log, "effort", noise, _joints(log, random))


def _unsigned(_: Robot, log: Log, random: Generator) -> Log:
    assert log.effort is not None
    return _with(log, "effort", np.abs(log.effort), _joints(log, random))


def _clipped(_: Robot, log: Log, random: Generator) -> Log:
    assert log.effort is not None
    limit = np.quantile(np.abs(log.effort), random.uniform(0.5, 0.95), axis=0)
    return _with(log, "effort", np.clip(log.effort, -limit, limit), _joints(log, random))


def _biased(_: Robot, log: Log, random: Generator) -> Log:
    assert log.effort is not None
    bias = _signed(random, 0.03, 1.0) * log.effort.std(axis=0)
    return _with(log, "effort", log.effort + bias, _joints(log, random))


def _weightless(robot: Robot, log: Log, _: Generator) -> Log:
    assert log.effort is not None
    return replace(log, effort=log.effort - _gravity(robot, log))


def _tilted(robot: Robot, log: Log, random: Generator) -> Log:
    assert log.effort is not None
    tilt = _size(random, 0.02, np.pi)
    heading = random.uniform(0, 2 * np.pi)
    sideways = np.sin(tilt) * np.array([np.cos(heading), np.sin(heading)])
    down = 9.81 * np.append(sideways, -np.cos(tilt))
    return replace(log, effort=log.effort + _gravity(robot, log, down) - _gravity(robot, log))


def _pushed(_: Robot, log: Log, random: Generator) -> Log:
    assert log.effort is not None
    push = _size(random, 0.1, 2.0) * log.effort.std(axis=0) * random.normal(size=len(log.joints))
    return _with(log, "effort", log.effort + push, _while(log, random))


def _copied_velocity(_: Robot, log: Log, random: Generator) -> Log:
    return _with(log, "velocity", log.position, _joints(log, random))


def _wrong_clock(_: Robot, log: Log, random: Generator) -> Log:
    return replace(log, time=log.time * np.exp(_signed(random, 0.05, 0.7)))


def _deflected(_: Robot, log: Log, random: Generator) -> Log:
    push = _size(random, 0.02, 0.3) * random.normal(size=len(log.joints))
    touched = low_pass(_while(log, random).astype(float), log.step_s, sigma_s=0.1)
    return replace(log, position=log.position + touched * push, velocity=None)


def _goals(_: Robot, log: Log, random: Generator) -> Log:
    assert log.target is not None
    rows = max(round(_size(random, 0.3, 3.0) / log.step_s), 2)
    ends = np.minimum((np.arange(len(log.time)) // rows + 1) * rows, len(log.time) - 1)
    return replace(log, target=log.target[ends])


# Each spoiler, with the signal that a log must hold for it.
SPOILERS: dict[str, tuple[str, Spoiler]] = {
    "effort in another unit": ("effort", _scaled("effort", 300.0)),
    "effort of the wrong sign": ("effort", _negated("effort")),
    "effort late or early": ("effort", _delayed("effort")),
    "effort frozen": ("effort", _frozen("effort")),
    "effort is noise": ("effort", _noise),
    "effort unsigned": ("effort", _unsigned),
    "effort clipped": ("effort", _clipped),
    "effort biased": ("effort", _biased),
    "effort without gravity": ("effort", _weightless),
    "efforts swapped": ("effort", _swapped("effort")),
    "mount tilted": ("effort", _tilted),
    "contact in the effort": ("effort", _pushed),
    "velocity in another unit": ("velocity", _scaled("velocity", 10.0)),
    "velocity late or early": ("velocity", _delayed("velocity")),
    "velocity copies the position": ("velocity", _copied_velocity),
    "joints swapped": ("position", _swapped(*SIGNALS)),
    "zero offset": ("position", _shifted("position")),
    "position frozen": ("position", _frozen("position")),
    "clock at the wrong rate": ("position", _wrong_clock),
    "target in another unit": ("target", _scaled("target", 60.0)),
    "target of the wrong sign": ("target", _negated("target")),
    "target late or early": ("target", _delayed("target")),
    "target frozen, as in jogging": ("target", _frozen("target")),
    "targets swapped": ("target", _swapped("target")),
    "target is each move's goal": ("target", _goals),
    "contact in the position": ("target", _deflected),
}


def spoiled(robot: Robot, log: Log, random: Generator) -> tuple[Log, list[str]]:
    """Return the log with one or two faults that its signals allow, and their names."""
    names: list[str] = []
    for _ in range(random.choice([1, 2], p=[0.8, 0.2])):
        fitting = [
            name
            for name, (signal, _) in SPOILERS.items()
            if getattr(log, signal) is not None and name not in names
        ]
        names.append(str(random.choice(fitting)))
        log = SPOILERS[names[-1]][1](robot, log, random)
    return log, names
