"""Builds `Parameters` from the URDF or from an identified model, and adds payloads to them."""

import os
from collections.abc import Sequence
from dataclasses import replace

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


def load_parameters(robot: Robot, tree: Tree, model: str | os.PathLike[str] | None) -> Parameters:
    """Return the parameters of a model folder's active version, or the URDF's for None."""
    if model is None:
        return Parameters(torch.tensor(tree.inertias))
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model should be a folder's path, not {type(model).__name__}")
    return identified(robot, tree, ModelStore.for_reading(model).active_for(robot).physics)


def identified(robot: Robot, tree: Tree, physics: Physics) -> Parameters:
    """Return an identified model's parameters, with its payload.

    Of its actuator terms, only the rotor inertia and the Coulomb and viscous friction carry over.
    """
    floating_base = tree.inertias[len(physics.inertias) :]
    inertias = np.vstack([physics.loaded(robot), floating_base])
    terms = physics.actuators.coefficients.T
    return Parameters(
        torch.tensor(inertias),
        rotor_inertia=torch.tensor(terms[ROTOR]),
        coulomb=torch.tensor(terms[COULOMB]),
        viscous=torch.tensor(terms[VISCOUS]),
        smoothing_rad_s=torch.tensor(physics.actuators.smoothing_rad_s),
    )


def with_payload(
    tree: Tree,
    parameters: Parameters,
    name: str,
    mass: Tensor | float,
    centre: Tensor | Sequence[float],
    inertia: Tensor | None,
) -> Parameters:
    """Return `parameters` with a payload added to the body that carries the link `name`."""
    link = tree.link(name)
    if link.body == BASE and not tree.floating:
        raise InputError(f"link '{name}' is fixed to the world, so a payload on it does nothing")
    rows = parameters.inertias
    if rows is None:
        rows = torch.tensor(tree.inertias, device=mass.device if isinstance(mass, Tensor) else None)
    rows = _as_tensor("inertias", rows, rows, tree.inertias.shape)
    mass = _as_tensor("mass", mass, rows, ())
    centre = _as_tensor("centre", centre, rows, (3,))
    inertia = _as_tensor("inertia", np.zeros((3, 3)) if inertia is None else inertia, rows, (3, 3))
    batches = {*mass.shape, *centre.shape[:-1], *inertia.shape[:-2], *rows.shape[:-2]} - {1}
    if len(batches) > 1:
        raise InputError(f"the payload and the inertias differ in batch size: {sorted(batches)}")

    placement = rows.new_tensor(link.placement)
    rotation = placement[:3, :3]
    origin = placement[:3, 3]
    payload = inertia_row(mass, centre @ rotation.T + origin, rotation @ inertia @ rotation.T)
    one_hot = rows.new_tensor(np.eye(len(tree.inertias))[link.body])
    return replace(parameters, inertias=rows + one_hot[:, None] * payload[..., None, :])


def _as_tensor(name: str, value: object, like: object, shape: tuple[int, ...]) -> Tensor:
    """Convert `value` to a tensor of `shape`, or a batch of those.

    It takes the type and the device of `like` if that is a floating-point tensor, and else float64.
    """
    if not (isinstance(like, Tensor) and like.is_floating_point()):
        like = torch.zeros((), dtype=torch.float64)
    try:
        tensor = torch.as_tensor(value, dtype=like.dtype, device=like.device)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} should be numbers or a tensor, not {value!r:.60}") from None
    if shape not in (tensor.shape, tensor.shape[1:]):
        raise InputError(f"{name} has shape {tuple(tensor.shape)}, not {shape} or a batch of those")
    return tensor
