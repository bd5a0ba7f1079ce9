"""Batched, differentiable dynamics and second derivatives. The names below are the whole API."""

from armtrim.errors import require_extra

require_extra("dynamics", "torch")
require_extra("dynamics", "llvmlite")

from armtrim_dynamics.constraints import Ground, HardLimits, SoftLimits  # noqa: E402
from armtrim_dynamics.dynamics import Dynamics  # noqa: E402
from armtrim_dynamics.hessians import hessian, hessian_product  # noqa: E402
from armtrim_dynamics.minimisers import Minimum, newton, newton_cg  # noqa: E402
from armtrim_dynamics.parameters import LearnableParameters, Parameters  # noqa: E402
from armtrim_dynamics.simulation import rollout  # noqa: E402

__all__ = [
    "Dynamics",
    "Ground",
    "HardLimits",
    "LearnableParameters",
    "Minimum",
    "Parameters",
    "SoftLimits",
    "hessian",
    "hessian_product",
    "newton",
    "newton_cg",
    "rollout",
]
