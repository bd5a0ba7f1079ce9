"""Where `Parameters` come from: the description, a model folder, and payloads on top."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from armtrim.errors import InputError
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB, ROTOR, VISCOUS
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim_dynamics.parameters import Parameters, inertia_row
from armtrim_dynamics.tree import BASE, Tree


def stored(robot: Robot, tree: Tree, model: str | os.PathLike[str] | None) -> Parameters:
    if model is None:
        return Parameters(torch.tensor(tree.inertias))
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model should be a folder's path, not {type(model).__name__}")
    return identified(robot, tree, ModelStore.for_reading(model).active_for(robot).physics)


def identified(robot: Robot, tree: Tree, physics: Physics) -> Parameters:
    """With the payload. Of the actuators, only rotors and Coulomb and viscous friction remain."""
    inertias = np.vstack([physics.loaded(robot), tree.inertias[len(physics.inertias) :]])
    terms = physics.actuators.coefficients.T
    return Parameters(
        torch.tensor(inertias),
        rotor_inertia=torch.tensor(terms[ROTOR]),
        coulomb=torch.tensor(terms[COULOMB]),
        viscous=torch.tensor(terms[VISCOUS]),
        smoothing_rad_s=torch.tensor(physics.actuators.smoothing_rad_s),
    )


def with_payload(
    tree: Tree, parameters: Parameters, name: str, mass: Tensor | float,
    centre: Tensor | Sequence[float], inertia: Tensor | None,
) -> Parameters:  # fmt: skip
    link = tree.link(name)
    if link.body == BASE and not tree.floating:
        raise InputError(f"link '{name}' is fixed to the world, so a payload on it does nothing")
    rows = parameters.inertias
    if rows is None:
        rows = torch.tensor(tree.inertias, device=mass.device if isinstance(mass, Tensor) else None)
    rows = _shaped("inertias", rows, rows, len(tree.rows), 10)
    mass, centre = _shaped("mass", mass, rows), _shaped("centre", centre, rows, 3)
    inertia = _shaped("inertia", np.zeros((3, 3)) if inertia is None else inertia, rows, 3, 3)
    batches = {*mass.shape, *centre.shape[:-1], *inertia.shape[:-2], *rows.shape[:-2]} - {1}
    if len(batches) > 1:
        raise InputError(f"the payload and the inertias differ in batch size: {sorted(batches)}")
    placement = rows.new_tensor(link.placement)
    turn, origin = placement[:3, :3], placement[:3, 3]
    load = inertia_row(mass, centre @ turn.T + origin, turn @ inertia @ turn.T)
    carrier = rows.new_tensor(np.eye(len(tree.rows))[link.body])
    return replace(parameters, inertias=rows + carrier[:, None] * load[..., None, :])


def _shaped(name: str, value: object, like: object, *shape: int) -> Tensor:
    usable = isinstance(like, Tensor) and like.is_floating_point()
    kind: Any = like if usable else torch.zeros((), dtype=torch.float64)
    try:
        tensor = torch.as_tensor(value, dtype=kind.dtype, device=kind.device)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} should be numbers or a tensor, not {value!r:.60}") from None
    if shape not in (tensor.shape, tensor.shape[1:]):
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not {shape} or a batch of those")
    return tensor
