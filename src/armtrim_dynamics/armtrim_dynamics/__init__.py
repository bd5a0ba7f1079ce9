"""Batched, differentiable rigid-body dynamics. The names below are this package's whole API."""

from armtrim._errors import require_extra

require_extra("dynamics", "torch")
require_extra("dynamics", "llvmlite")

from armtrim_dynamics._constraints import Ground, HardLimits, SoftLimits  # noqa: E402
from armtrim_dynamics._dynamics import Dynamics  # noqa: E402
from armtrim_dynamics._parameters import LearnableParameters, Parameters  # noqa: E402
from armtrim_dynamics._rollout import rollout  # noqa: E402

__all__ = [
    "Dynamics",
    "Ground",
    "HardLimits",
    "LearnableParameters",
    "Parameters",
    "SoftLimits",
    "rollout",
]
