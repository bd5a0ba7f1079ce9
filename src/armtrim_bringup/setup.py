"""Builds armtrim_bringup for colcon."""

from pathlib import Path

from setuptools import setup

NAME = "armtrim_bringup"

setup(
    name=NAME,
    version="0.1.0",
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        # These folders are links to the top of the repository: setuptools cannot reach above here.
        *(
            (f"share/{NAME}/{file.parent}", [str(file)])
            for folder in ("config", "launch", "models", "urdf")
            for file in sorted(Path(folder).rglob("*"))
            if file.is_file() and "__pycache__" not in file.parts
        ),
    ],
    extras_require={"test": ["pytest"]},
)
