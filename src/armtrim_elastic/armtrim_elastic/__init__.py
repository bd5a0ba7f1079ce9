"""Soft-body simulation and its inverse. The names below are this package's whole API."""

from armtrim.errors import require_extra

require_extra("elastic", "torch")
require_extra("elastic", "llvmlite")
require_extra("elastic", "meshio")

from armtrim_elastic.inverse import Frame, simulate  # noqa: E402
from armtrim_elastic.scene import Scene, load_scene  # noqa: E402

__all__ = ["Frame", "Scene", "load_scene", "simulate"]
