"""Builds armtrim_ros for colcon."""

import sys
from pathlib import Path

from setuptools import find_packages, setup

NODES = ["reference", "dynamics", "policy", "estimator", "trainer", "controller", "guard", "sim"]
NODES += ["keeper", "planner", "mapper"]

NAME = "armtrim_ros"

# setuptools writes this interpreter into each executable's first line. apt's colcon runs under the
# system's Python, which lacks the dependencies that bootstrap.py installed.
BOOTSTRAPPED_PYTHON = Path(__file__).resolve().parents[2] / ".environment" / "bin" / "python"
if BOOTSTRAPPED_PYTHON.exists():
    sys.executable = str(BOOTSTRAPPED_PYTHON)

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(),
    package_data={NAME: ["*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml", f"{NAME}/no_shared_memory.xml"]),
        (f"share/{NAME}/hook", ["hook/no_shared_memory.sh"]),
    ],
    extras_require={"test": ["pytest"]},
    entry_points={
        "console_scripts": [
            "armtrim_graph = armtrim_ros.launch:main",
            *(f"{node} = armtrim_ros.node_process:{node}" for node in NODES),
        ],
    },
)
