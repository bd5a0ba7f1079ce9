"""Builds armtrim_cli as a ROS package, with the `armtrim` executable."""

import sys
from pathlib import Path

from setuptools import find_packages, setup

NAME = "armtrim_cli"

# setuptools writes this interpreter into each executable's first line. apt's colcon runs under the
# system's Python, which lacks the dependencies that bootstrap.py installed.
BOOTSTRAPPED_PYTHON = Path(__file__).resolve().parents[2] / ".environment" / "bin" / "python"
if BOOTSTRAPPED_PYTHON.exists():
    sys.executable = str(BOOTSTRAPPED_PYTHON)

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(),
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
    extras_require={"test": ["pytest"]},
    package_data={NAME: ["templates/*"]},
    entry_points={"console_scripts": ["armtrim = armtrim_cli.main:main"]},
)
