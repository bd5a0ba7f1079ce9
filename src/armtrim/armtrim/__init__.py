"""Makes robot arms track better. The names below are the whole public API of this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from armtrim.errors import ArmtrimError, InputError
from armtrim.installation import require_working_pinocchio as _require_working_pinocchio

if TYPE_CHECKING:
    from armtrim.loop import Loop
    from armtrim.robot.load import load_robot
    from armtrim.robot.robot import Robot

__all__ = ["ArmtrimError", "InputError", "Loop", "Robot", "load_robot"]

# Imported on first use, so that `armtrim --help` does not wait for Pinocchio.
_MODULES = {"Loop": "loop", "Robot": "robot.robot", "load_robot": "robot.load"}


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'armtrim' has no attribute {name!r}")
    _require_working_pinocchio()
    return getattr(import_module(f"armtrim.{_MODULES[name]}"), name)
