import os
import subprocess
import sys

import numpy as np
import pytest

needs_numpy_2 = pytest.mark.skipif(np.__version__.startswith("1."), reason="needs NumPy 2")

CRASHING = "import os, signal\nos.kill(os.getpid(), signal.SIGSEGV)\n"
# An extension that was built for NumPy 1 asks for this table, and crashes without it.
BUILT_FOR_NUMPY_1 = f"""
import numpy.core._multiarray_umath as core
try:
    core._ARRAY_API
except ImportError:
    pass
{CRASHING}"""
CHECK = """
import sys
started = []
sys.addaudithook(lambda event, _: started.append(event) if event == "subprocess.Popen" else None)
from armtrim.installation import require_working_pinocchio
require_working_pinocchio()
require_working_pinocchio()
print(len(started), "pinocchio" in sys.modules)
"""


def run(program, python_path=""):
    environment = {**os.environ, "PYTHONPATH": str(python_path)}
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def ros_with_pinocchio(folder, source):
    (folder / "pinocchio").mkdir()
    (folder / "pinocchio" / "__init__.py").write_text(source)
    return folder


@needs_numpy_2
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (BUILT_FOR_NUMPY_1, "was built for NumPy 1"),
        (CRASHING, "(Segmentation fault)"),
        ("raise ImportError('libcoal.so is missing')", "(ImportError: libcoal.so is missing)"),
    ],
    ids=["numpy 1", "crash", "missing library"],
)
def test_the_api_names_a_pinocchio_that_cannot_work(tmp_path, source, cause):
    done = run("from armtrim import load_robot", ros_with_pinocchio(tmp_path, source))
    assert done.returncode == 1
    message = done.stderr.splitlines()[-1]
    assert f"ArmtrimError: the Pinocchio in {tmp_path / 'pinocchio'}" in message
    assert cause in message
    assert f"NumPy {np.__version__}" in message
    assert "python3 bootstrap.py" in message


@needs_numpy_2
def test_a_foreign_pinocchio_that_works_is_tried_once_and_accepted(tmp_path):
    ros = ros_with_pinocchio(tmp_path, "from numpy import diag as skew")
    assert run(CHECK, ros).stdout.split() == ["1", "False"]


@needs_numpy_2
def test_the_pinocchio_of_the_environment_is_neither_tried_nor_imported():
    assert run(CHECK).stdout.split() == ["0", "False"]


def test_no_pinocchio_is_tried_under_numpy_1(tmp_path):
    ros = ros_with_pinocchio(tmp_path, CRASHING)
    (ros / "numpy.py").write_text("__version__ = '1.26.4'")
    assert run(CHECK, ros).stdout.split() == ["0", "False"]


def test_a_missing_pinocchio_is_named():
    program = "import armtrim, sys; sys.path.clear(); armtrim.load_robot"
    assert "finds no Pinocchio" in run(program).stderr
