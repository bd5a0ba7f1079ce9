import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from armtrim import load_robot
from armtrim_ros.network import keep_to_loopback
from interfaces_support import provide_interfaces
from support import ROOT, write_two_link

keep_to_loopback()
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiled kernels stay out of the user's cache. A run's processes share one that starts empty.
if "ARMTRIM_TEST_CACHE" not in os.environ:
    os.environ["ARMTRIM_TEST_CACHE"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["ARMTRIM_TEST_CACHE"], ignore_errors=True)
os.environ["XDG_CACHE_HOME"] = os.environ["ARMTRIM_TEST_CACHE"]

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """Recordings and vendor descriptions. Their licences keep them out of the repository."""
    folder = Path(os.environ.get("ARMTRIM_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no recordings at {folder}")
    return folder


@pytest.fixture(scope="session")
def interfaces():
    """From here on, control_msgs and controller_manager_msgs import, in child processes too."""
    provide_interfaces()


@pytest.fixture(scope="session")
def ur5e():
    return load_robot("ur5e_reference")


@pytest.fixture
def profile(tmp_path):
    """A two-link arm's robot.yaml, beside its robot.urdf. A test may edit both."""
    return write_two_link(tmp_path)


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    """That arm, loaded."""
    return load_robot(write_two_link(tmp_path_factory.mktemp("arm")))
