from setuptools import find_packages, setup

NODES = ["reference", "dynamics", "policy", "estimator", "trainer", "controller", "guard", "sim"]
NODES += ["keeper", "planner", "mapper"]

NAME = "armtrim_ros"

setup(
    name=NAME,
    version="0.1.0",
    packages=find_packages(),
    package_data={NAME: ["*.xml"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
    extras_require={"test": ["pytest"]},
    entry_points={
        "console_scripts": [f"{node} = armtrim_ros._process:{node}" for node in NODES],
    },
)
