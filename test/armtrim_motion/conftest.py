import itertools
from types import SimpleNamespace

import pytest

from armtrim import load_robot
from motion_support import write_sphere_arm


@pytest.fixture(autouse=True)
def attempts_take_5_ms(monkeypatch):
    """So that a time limit allows as many on a busy computer."""
    clock = SimpleNamespace(monotonic=itertools.count(step=0.005).__next__)
    for module in ("planner", "search", "exact_search", "constrained_search"):
        monkeypatch.setattr(f"armtrim_motion.planning.{module}.wall", clock)


@pytest.fixture(scope="module")
def urdf(tmp_path_factory):
    return write_sphere_arm(tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="module")
def robot(urdf):
    return load_robot(urdf)
