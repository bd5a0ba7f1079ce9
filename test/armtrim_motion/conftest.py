import pytest

from armtrim import load_robot
from motion_support import write_sphere_arm


@pytest.fixture(scope="module")
def urdf(tmp_path_factory):
    return write_sphere_arm(tmp_path_factory.mktemp("arm"))


@pytest.fixture(scope="module")
def robot(urdf):
    return load_robot(urdf)
